"""What crosses the pipe: MessagePack between an 8-byte length and a newline. Typed data, never pickles.

The engine's first message is its Machine. Each request is then answered, under its id, by any number of Progress
messages and one result or ErrorInfo.
"""

from typing import IO, Generic, TypeVar

import msgspec
from msgspec import Struct

from kernelscope.schema.case import Case
from kernelscope.schema.encoding import as_msgpack
from kernelscope.schema.errors import ErrorInfo
from kernelscope.schema.findings import Diagnosis, Experiment
from kernelscope.schema.machine import Machine
from kernelscope.schema.ops import Catalog
from kernelscope.schema.program_values import ProgramValues
from kernelscope.schema.progress import Progress
from kernelscope.schema.queries import (
    Drift,
    DriftRequest,
    Elements,
    ErrorMap,
    Grid,
    GridRequest,
    Origin,
    OriginRequest,
    Tile,
    TileRequest,
    WorstRequest,
)
from kernelscope.schema.report import Report
from kernelscope.schema.rules import Choice
from kernelscope.schema.saved import Piece, Saved
from kernelscope.schema.tuning import InjectedFaults, InjectionRequest, RequiredTolerance, StudyRequest, ToleranceStudy

HELLO = 0
LONGEST = 2**30  # bytes of one message


class Describe(Struct, frozen=True, tag=True):
    case: Case | None = None  # None for every built-in op


class RunCase(Struct, frozen=True, tag=True):
    case: Case
    choice: Choice = None
    known_errors: dict[str, ErrorInfo] = {}
    light: bool = False  # for its verdict alone: it is neither timed nor kept
    time_limit: float = float("inf")  # The client holds the engine to it, and the engine gives up early if it must.


class Diagnose(Struct, frozen=True, tag=True):
    """Experiments on a candidate that failed. An engine that no longer has the run makes it again from the case."""

    run: str
    case: Case
    candidate: str
    budget: float
    fatal: tuple[Experiment, ...] = ()  # those that have ended an engine


class Inspect(Struct, frozen=True, tag=True):
    """Reads the variables of the program behind one element. The case is run again for it."""

    case: Case
    configs: dict[str, int]  # as the autotuner chose them
    output: str
    shape: tuple[int, ...]
    index: tuple[int, ...]
    launch: int | None = None  # which of the launches behind the element, in place of the last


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
    output: str


class Pack(Struct, frozen=True, tag=True):
    """Answered by the run's tensors, in Pieces, and then Packed."""

    run: str
    error_maps: tuple[ErrorMap, ...]
    most_bytes: int


class Retired(Struct, frozen=True, tag=True):
    """Answers a job that this engine must not run, since an earlier case left something in it that cannot be undone."""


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


Job = Describe | RunCase | Measure | Diagnose | Inspect | Replay  # these run the user's code, one at a time
# These are answered even while a job runs.
Query = (
    Judge | TileRequest | WorstRequest | DriftRequest | StudyRequest | InjectionRequest | OriginRequest | GridRequest
)
Transfer = Pack | Open  # These take long, so they have a thread of their own.
Request = Job | Query | Transfer | Stop | Start | FilePart | Kill | Beat
Result = (
    Machine
    | Catalog
    | Report
    | Tile
    | Elements
    | Drift
    | ToleranceStudy
    | InjectedFaults
    | RequiredTolerance
    | Diagnosis
    | ProgramValues
    | Origin
    | Grid
    | Packed
    | Retired
    | Saved
)
Reply = Result | Progress | Piece | ErrorInfo | Beat | Log
Body = TypeVar("Body")


class Message(Struct, Generic[Body], frozen=True):
    id: int
    body: Body


REQUESTS = msgspec.msgpack.Decoder(Message[Request])
REPLIES = msgspec.msgpack.Decoder(Message[Reply])


def send(pipe: IO[bytes], message_id: int, body: Request | Reply) -> None:
    data = as_msgpack(Message(message_id, body))
    pipe.write(len(data).to_bytes(8))
    pipe.write(data)
    pipe.write(b"\n")  # Otherwise a launcher that passes on whole lines, as srun does, would hold it back.
    pipe.flush()


def receive(pipe: IO[bytes], decoder: "msgspec.msgpack.Decoder[Message[Body]]") -> Message[Body] | None:
    """Returns the next message, or None once the other end has gone. What is no message raises a ValueError."""
    header = pipe.read(8)
    size = int.from_bytes(header)
    if size > LONGEST and len(header) == 8:
        raise ValueError(f"{header!r} is no message's length")
    data = pipe.read(size + 1) if len(header) == 8 else b""
    try:
        return decoder.decode(memoryview(data)[:-1]) if len(data) == size + 1 else None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
