"""What crosses the pipe: MessagePack between an 8-byte length and a newline. Typed data, never pickles.

The engine's first message is its Machine. Each request is then answered, under its id, by any number of Progress
messages and one result or Fault.
"""

from typing import IO, Generic, TypeVar

import msgspec
from msgspec import Struct

from kernelscope.model.case import Case
from kernelscope.model.faults import Fault
from kernelscope.model.findings import Diagnosis, Experiment
from kernelscope.model.machine import Machine
from kernelscope.model.ops import Catalog
from kernelscope.model.progress import Progress
from kernelscope.model.report import Report
from kernelscope.model.rules import Choice
from kernelscope.model.saved import Piece, Saved
from kernelscope.model.tuning import DamageRequest, Damages, Needs, Study, StudyRequest
from kernelscope.model.views import (
    Drift,
    DriftRequest,
    Elements,
    Grid,
    GridRequest,
    Origin,
    OriginRequest,
    Subject,
    Tile,
    TileRequest,
    WorstRequest,
)

HELLO = 0
LONGEST = 2**30  # bytes of one message


class Describe(Struct, frozen=True, tag=True):
    case: Case | None = None  # None for every built-in op


class RunCase(Struct, frozen=True, tag=True):
    case: Case
    choice: Choice = None
    known_faults: dict[str, Fault] = {}
    light: bool = False  # for its verdict alone: it is neither timed nor kept


class Diagnose(Struct, frozen=True, tag=True):
    """Experiments on a candidate that failed. An engine that no longer has the run makes it again from the case."""

    run: str
    case: Case
    candidate: str
    budget: float
    fatal: tuple[Experiment, ...] = ()  # those that have ended an engine


class Replay(Struct, frozen=True, tag=True):
    """Runs a GPU's case in the interpreter, shrunk if need be, to see who stores what."""

    case: Case
    configs: dict[str, int]  # as the autotuner chose them


class Judge(Struct, frozen=True, tag=True):
    run: str
    choice: Choice


class Stop(Struct, frozen=True, tag=True):
    """Sent under the id of the request that is to stop."""


class Measure(Struct, frozen=True, tag=True):
    """Runs a case with one candidate, once and without the truth, only for the tolerance that it needs."""

    case: Case


class Pack(Struct, frozen=True, tag=True):
    """Answered by the run's tensors, in Pieces, and then Packed."""

    run: str
    subjects: tuple[Subject, ...]
    most_bytes: int


class Packed(Struct, frozen=True, tag=True):
    pass


class Open(Struct, frozen=True, tag=True):
    path: str  # of a saved run


# Only between a client and a remote worker.
class Start(Struct, frozen=True, tag=True):
    client: str  # names the folder in which its runs outlive an engine
    cpu_only: bool
    keeps_runs: bool
    silence: float


class FilePart(Struct, frozen=True, tag=True):
    path: str
    offset: int
    data: bytes | None  # None: the file is gone


class Kill(Struct, frozen=True, tag=True):
    dump_stack: bool
    for_good: bool  # its runs go too


class Beat(Struct, frozen=True, tag=True):
    pass


class Log(Struct, frozen=True, tag=True):
    line: str


Job = Describe | RunCase | Measure | Diagnose | Replay  # these run the user's code, one at a time
# These are answered even while a job runs.
Look = Judge | TileRequest | WorstRequest | DriftRequest | StudyRequest | DamageRequest | OriginRequest | GridRequest
Transfer = Pack | Open  # and these, which take long, even while looks are
Request = Job | Look | Transfer | Stop | Start | FilePart | Kill | Beat
Result = (
    Machine
    | Catalog
    | Report
    | Tile
    | Elements
    | Drift
    | Study
    | Damages
    | Needs
    | Diagnosis
    | Origin
    | Grid
    | Packed
    | Saved
)
Reply = Result | Progress | Piece | Fault | Beat | Log
Body = TypeVar("Body")


class Message(Struct, Generic[Body], frozen=True):
    id: int
    body: Body


REQUESTS = msgspec.msgpack.Decoder(Message[Request])
REPLIES = msgspec.msgpack.Decoder(Message[Reply])


def send(pipe: IO[bytes], message_id: int, body: Request | Reply) -> None:
    data = msgspec.msgpack.encode(Message(message_id, body))
    pipe.write(len(data).to_bytes(8))
    pipe.write(data)
    pipe.write(b"\n")  # or a launcher that passes on whole lines, as srun does, would hold the message back
    pipe.flush()


def receive(pipe: IO[bytes], decoder: "msgspec.msgpack.Decoder[Message[Body]]") -> Message[Body] | None:
    """None once the other end has gone. What is no message raises a ValueError."""
    header = pipe.read(8)
    size = int.from_bytes(header)
    if size > LONGEST and len(header) == 8:
        raise ValueError(f"{header!r} is no message's length")
    data = pipe.read(size + 1) if len(header) == 8 else b""
    try:
        return decoder.decode(memoryview(data)[:-1]) if len(data) == size + 1 else None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
