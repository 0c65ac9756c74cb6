"""Finds a form of a case that the interpreter can run many times: the case itself, or a smaller one."""

from collections.abc import Collection, Iterator

from kernelscope.engine import exceptions
from kernelscope.engine.backends.shadow_launch import NoFloat64
from kernelscope.engine.common.nested import tensors_in
from kernelscope.engine.common.progress import Monitor
from kernelscope.engine.loading import memory_budget
from kernelscope.engine.loading.plan import Plan
from kernelscope.engine.loading.shrinking import MOST_BYTES, current_lengths, shrunk
from kernelscope.engine.tracing.recording import TooLarge
from kernelscope.engine.tracing.subject import Subject
from kernelscope.schema.errors import RunError

_MOST_SECONDS = 0.75  # that all of a case's programs may take, since each edit that looks right runs them all
_OTHER_WAYS = 3  # of shrinking, each of which spares one of the largest sizes
_COPIES = 4  # of its inputs, that a case needs at least


class NotTraceable(Exception):
    """Says why a candidate's kernels cannot be looked into."""


def small_subjects(plan: Plan, monitor: Monitor, kept_inputs: Collection[str] = ()) -> Iterator[Subject]:
    """Yields the case itself if it is small enough, and otherwise several that are."""
    lengths, arguments = current_lengths(plan)
    inputs = _COPIES * sum(each.nbytes for each in tensors_in(arguments.inputs))
    excess, errors, found = max(inputs, sum(memory_budget.needed(plan).values())) / MOST_BYTES, [], False
    for spared in ([], *([name] for name in sorted(lengths, key=lambda name: -lengths[name])[:_OTHER_WAYS])):
        smaller = plan
        try:
            while True:
                smaller = shrunk(smaller, excess, spared) if excess > 1 else smaller
                subject = Subject(smaller, monitor, kept_inputs)
                if not (excess := _excess(subject)):
                    break
        except NoFloat64 as reason:
            raise NotTraceable(str(reason)) from None
        except BaseException as error:
            exceptions.raise_if_fatal(error)
            errors.append(error)
        else:
            found = True
            yield subject
        if smaller is plan:
            break
        excess = _shrinkage(plan, smaller)
    if errors and not found:
        why = str(errors[0]).rstrip(".") if isinstance(errors[0], RunError) else exceptions.in_brief(errors[0])
        raise NotTraceable(f"it does not run in the interpreter ({why})")


def changed_sizes(plan: Plan, smaller: Plan) -> str:
    if smaller.arguments is not plan.arguments:
        return ", ".join(f"{name} of length {length}" for name, length in current_lengths(smaller)[0].items())
    return ", ".join(f"{name}={value}" for name, value in smaller.sizes.items() if plan.sizes[name] != value)


def _excess(subject: Subject) -> float:
    """Runs a subject, and returns by what factor it is too large, or zero."""
    try:
        subject.survey(_MOST_SECONDS)
    except TooLarge as error:
        return max(2.0, error.excess)
    return 0.0


def _shrinkage(plan: Plan, smaller: Plan) -> float:
    """Returns by what factor a plan's sizes were cut together, which another way of shrinking will need too."""
    factor, new = 1.0, current_lengths(smaller)[0]
    for name, length in current_lengths(plan)[0].items():
        factor *= length / new.get(name, length)
    return max(2.0, factor)
