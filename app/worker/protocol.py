"""What crosses the pipe: MessagePack behind an 8-byte length. Typed data and raw arrays, never pickles.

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
from kernelscope.model.tuning import DamageRequest, Damages, Needs, Study, StudyRequest
from kernelscope.model.views import (
    Drift,
    DriftRequest,
    Elements,
    Grid,
    GridRequest,
    Origin,
    OriginRequest,
    Tile,
    TileRequest,
    WorstRequest,
)

HELLO = 0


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


Job = Describe | RunCase | Measure | Diagnose | Replay  # these run the user's code, one at a time
# These are answered even while a job runs.
Look = Judge | TileRequest | WorstRequest | DriftRequest | StudyRequest | DamageRequest | OriginRequest | GridRequest
Request = Job | Look | Stop
Result = Machine | Catalog | Report | Tile | Elements | Drift | Study | Damages | Needs | Diagnosis | Origin | Grid
Reply = Result | Progress | Fault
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
    pipe.flush()


def receive(pipe: IO[bytes], decoder: "msgspec.msgpack.Decoder[Message[Body]]") -> Message[Body] | None:
    """None once the other end has gone."""
    header = pipe.read(8)
    size = int.from_bytes(header)
    data = pipe.read(size) if len(header) == 8 else b""
    return decoder.decode(data) if data and len(data) == size else None
