"""Shares cases out over devices, one run to a device. What a lost worker held goes to the others."""

import collections
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from kernelscope.schema.case import Case
from kernelscope.schema.errors import STOPPED, ErrorInfo, RunError
from kernelscope.schema.machine import AUTO, Place
from kernelscope.schema.resolution import resolve_device
from kernelscope.worker.client import Engines
from kernelscope.worker.remote.registry import LOCAL, fitting

T = TypeVar("T")
_MOST_LOSSES = 2  # a case that takes so many workers with it is to blame itself


def places_of(engines: Engines, specs: Sequence[str], device: str, stop: threading.Event | None = None) -> list[Place]:
    """Returns every fitting device of these workers. One that does not start is left out, unless none does."""
    wanted = [(name, spec) for spec in specs for name in engines.workers.matching(spec)]

    def devices(name: str, spec: str) -> list[Place] | ErrorInfo:
        host = None if name == LOCAL else name
        try:
            machine = engines.machine(Place(device, host), stop)
            found = (
                [each.id for each in fitting(machine, spec)] if device == AUTO else [resolve_device(device, machine)]
            )
        except RunError as error:
            return error.info
        return [Place(each, host) for each in found]

    with ThreadPoolExecutor(max(1, len(wanted))) as threads:
        answers = list(threads.map(lambda each: devices(*each), wanted))
    places = [place for answer in answers if not isinstance(answer, ErrorInfo) for place in answer]
    errors = [answer for answer in answers if isinstance(answer, ErrorInfo)]
    if specs and not places:
        raise RunError(errors[0] if errors else ErrorInfo("usage", "No device of these workers fits any longer."))
    for failure in errors:
        engines.log(f"Going on without one worker. {failure.message}")
    return list(dict.fromkeys(places))


def spread(
    engines: Engines,
    cases: Sequence[Case],
    places: list[Place],
    work: Callable[[Case], T],
    stop: threading.Event | None = None,
) -> Iterator[tuple[int, T | ErrorInfo]]:
    """Yields each case's position and result. A lost place is dropped. With no places, cases keep their own."""

    def attempt(case: Case) -> T | ErrorInfo:
        try:
            return STOPPED if stop and stop.is_set() else work(case)
        except RunError as error:
            return error.info

    if len(places) <= 1:
        lost: list[ErrorInfo] = []  # a connection that fails twice running is not tried for every case that is left
        for position, case in enumerate(cases):
            result = lost[-1] if len(lost) >= _MOST_LOSSES else attempt(case.at(places[0]) if places else case)
            lost = [*lost[-1:], result] if isinstance(result, ErrorInfo) and result.kind == "connection" else []
            if result == STOPPED:
                return
            yield position, result
        return
    waiting, losses = collections.deque(range(len(cases))), collections.Counter[int]()
    running: dict[Future[T | ErrorInfo], tuple[int, Place]] = {}
    threads = ThreadPoolExecutor(len(places), "spread")
    try:
        while running or waiting:
            for place in [each for each in places if each not in [busy for _, busy in running.values()]][
                : len(waiting)
            ]:
                position = waiting.popleft()
                running[threads.submit(attempt, cases[position].at(place))] = position, place
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                (position, place), result = running.pop(done), done.result()
                if isinstance(result, ErrorInfo) and result.kind == "connection" and len(places) > 1:
                    places.remove(place)
                    engines.log(f"{result.message} The others take its cases.")
                    losses[position] += all(each.host != place.host for each in places)
                    if losses[position] < _MOST_LOSSES:
                        waiting.appendleft(position)
                        continue
                if result == STOPPED:
                    waiting.clear()
                else:
                    yield position, result
    finally:
        threads.shutdown(wait=False)
