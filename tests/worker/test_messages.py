"""Whatever comes down the pipe, the reader gives a message or gives up. It never hangs, and never raises otherwise."""

import io
import random
import sys

import pytest

from kernelscope.schema.case import Case
from kernelscope.schema.errors import RunError
from kernelscope.schema.machine import Place
from kernelscope.schema.progress import Progress
from kernelscope.schema.rules import Tolerance
from kernelscope.worker import protocol
from kernelscope.worker.client import Engines
from kernelscope.worker.remote import link
from kernelscope.worker.remote.registry import Registry, Worker


def framed(body):
    protocol.send(pipe := io.BytesIO(), 1, body)
    return pipe.getvalue()


def damaged(data, chance):
    at = chance.randrange(min(len(data), chance.choice([16, 3000, len(data)])))
    return chance.choice(
        [
            data[:at],
            data[:at] + chance.randbytes(chance.randint(1, 4)) + data[at + 1 :],
            data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            (200_001).to_bytes(8) + b"\x81\xa1x" + b"\x91" * 199_997 + b"\xc0\n",
        ]
    )


def test_damaged_messages_are_read_or_refused(check):
    chance, outcomes = random.Random(0), set()
    requests = [protocol.RunCase(Case("linear", sizes={"M": 3}), Tolerance(1, 0)), protocol.FilePart("/a", 0, b"data")]
    replies = [check("lost_tail", preset="small"), Progress("Running", 0.5)]
    for bodies, decoder in ((requests, protocol.REQUESTS), (replies, protocol.REPLIES)):
        for data in map(framed, bodies):
            assert protocol.receive(io.BytesIO(data), decoder).body in bodies
            for _ in range(500):
                try:
                    outcomes.add(type(protocol.receive(io.BytesIO(damaged(data, chance)), decoder)))
                except ValueError:
                    outcomes.add(ValueError)
    assert outcomes == {protocol.Message, type(None), ValueError}


@pytest.mark.parametrize(
    "sent", [b"Broadcast message from root\n", framed(Progress("to nobody")), framed(Progress(""))[:-9]]
)
def test_a_worker_that_talks_nonsense_is_a_lost_connection(tmp_path, sent):
    (tmp_path / "sent").write_bytes(link.GREETING + link.edition().encode() + b"\n" + sent)
    workers = Registry(tmp_path / "workers.json")
    workers.put(Worker("odd", f"{sys.executable} -c \"import os; os.write(1, open('{tmp_path}/sent', 'rb').read())\""))
    engines = Engines(workers=workers)
    with pytest.raises(RunError, match="connection to odd was lost"):
        engines.machine(Place(host="odd"))
    engines.close()
