"""Looks inside a failing candidate's kernels: first for suspect lines, and then for a fix."""

import ast
import textwrap

from kernelscope.engine.backends.shadow_launch import Line
from kernelscope.engine.localisation.failing_case import traced
from kernelscope.engine.localisation.suspects import weigh
from kernelscope.engine.pipeline import Execution
from kernelscope.engine.repair.edits import Edit
from kernelscope.engine.repair.patches import as_fix
from kernelscope.engine.repair.proof import Proof, Refuted
from kernelscope.engine.repair.search import Partial, Search
from kernelscope.engine.tracing.small_cases import NotTraceable
from kernelscope.engine.tracing.source import names_in
from kernelscope.schema.findings import Fix, Localisation, Suspect
from kernelscope.schema.formatting import percent

_MOST_SUSPECTS = 5
_LEAST_SHARE = 0.12  # of the first suspect's weight, for another to be listed
_BEST_PARTIALS = 2
_MOST_LEFT = 0.55  # of the error, by an edit that is to count against its line
_WELL_RANKED = 4
_FEW_NAMES = 3  # in an edited expression, for their definitions to be suspects too
_LONGEST_QUOTE = 60  # characters


class Localiser:
    def __init__(self, execution: Execution, candidate: str) -> None:
        self._execution, self._candidate = execution, candidate
        self._note = ""
        self.saw_memory_fault = False  # a stray access or a race, which a GPU's guards can miss
        self._ranked: dict[Line, str] = {}
        self._search: Search | None = None
        self._unproven: Edit | None = None  # The time ran out while it was being proven.
        self._refuted: dict[Edit, str] = {}
        self._fix: tuple[Edit, Fix] | None = None

    @property
    def can_search(self) -> bool:
        return bool(self._search and not (self._fix or self._search.exhausted))

    @property
    def blames_a_value(self) -> bool:
        """Says whether the fix only puts one block of floats for another, and so mends no mask or bound."""
        changes = self._fix[0].changes if self._fix else ()
        kinds = [each.is_substitution and self._trace.probes.kinds.get(each.node) for each in changes]
        return bool(kinds) and all(each and each.category == "float" for each in kinds)

    def find_suspects(self) -> None:
        try:
            self._trace, sizes = traced(self._execution, self._candidate)
        except NotTraceable as reason:
            self._note = f"There are no suspect lines, since {reason}."
            return
        self._sizes, self._note = (
            sizes,
            sizes and f"They were found on a smaller case that fails the same way: {sizes}.",
        )
        suspicion = weigh(self._trace, self._execution.run.info.implementations[self._candidate].findings)
        self.saw_memory_fault = bool(self._trace.tape.strays or suspicion.strongest("race"))
        lines = {line: each for line, each in suspicion.lines().items() if each.reason}
        least = _LEAST_SHARE * max((each.weight for each in lines.values()), default=0)
        self._ranked = {line: each.reason for line, each in lines.items() if each.weight >= least}
        if not self._ranked:
            self._note = "There are no suspect lines, since tracing the kernel points to none."
        self._search, self._proof = Search(self._trace, suspicion), Proof(self._trace)

    def find_fix(self, deadline: float) -> None:
        """Searches until a fix is proven, or the edits run out. A proof that has begun goes on past the deadline."""
        assert self._search
        while not self._fix and (edit := self._unproven or self._search.next_candidate(deadline)):
            self._unproven = edit
            try:
                proven = self._proof.prove(edit.replacements())
                self._fix = (
                    edit,
                    as_fix(edit, (f"{proven[0]}, at {self._sizes}", *proven[1:]) if self._sizes else proven),
                )
            except Refuted as reason:
                self._refuted[edit] = str(reason)
                self._search.note_partial(Partial(0.0, edit, 0))
            self._unproven = None

    def result(self) -> Localisation:
        if not self._search:
            return Localisation(note=self._note)
        reasons: dict[Line, str] = {}
        partials = [each.edit for each in self._search.partials[:_BEST_PARTIALS] if self._counts(each)]
        edits = [self._fix[0]] if self._fix else [*filter(None, [self._unproven]), *partials]
        for edit in edits:
            for change in edit.changes:
                line = self._trace.sources.line_of(change.node)
                reasons.setdefault(line, f"{self._ranked.get(line, '')} {self._effect(edit)}".strip())
        for edit in edits[:1]:  # An edit may land where a value is used, when the fault is where it is set.
            reasons |= {line: reason for line, reason in self._definitions(edit).items() if line not in reasons}
        reasons |= {line: reason for line, reason in self._ranked.items() if line not in reasons}
        suspects = tuple(Suspect(self._trace.sources.location(line), reason) for line, reason in reasons.items())[
            :_MOST_SUSPECTS
        ]
        fix = self._fix[1] if self._fix else None
        files = {each.location.file for each in suspects} - self._execution.run.info.sources.keys()
        sources = {file: text for file, text in self._trace.sources.texts().items() if file in files}
        return Localisation(suspects, self._note, fix, self._search.tried, self.can_search, sources)

    def _counts(self, partial: Partial) -> bool:
        """An edit that is right at one size only may be so by coincidence, and needs other evidence too."""
        lines = {self._trace.sources.line_of(each.node) for each in partial.edit.changes}
        is_backed = partial.edit not in self._refuted or not lines.isdisjoint(list(self._ranked)[:_WELL_RANKED])
        return partial.left <= _MOST_LEFT and is_backed

    def _effect(self, edit: Edit) -> str:
        assert self._search
        if self._fix:
            return "The fix changes this line."
        splices = edit.changes[0].splices
        old, new = edit.changes[0].function.file.between(*splices[0][:2]), splices[0].text
        what = (
            f"With `{_quoted(new)}` for `{_quoted(old)}`" if len(splices) == 1 and old and new else "With an edit here"
        )
        if len(edit.changes) > 1:
            what += " and another edit" if len(edit.changes) == 2 else " and other edits"
        partial = next((each for each in self._search.partials if each.edit is edit), None)
        if not (partial and partial.wrong):
            return f"{what} this case is right, but {self._refuted.get(edit, 'that is not proven yet')}."
        if partial.mends:
            return f"{what}, {partial.mends} is right, though other outputs are not."
        return f"{what}, {percent(1 - partial.left)} of the error goes."

    def _definitions(self, edit: Edit) -> dict[Line, str]:
        trace, found = self._trace, {}
        for change in edit.changes:
            names = [] if isinstance(change.node, ast.stmt) else names_in(change.node)
            for name in names if len(names) <= _FEW_NAMES else ():
                for line in map(trace.sources.line_of, trace.slicer.definitions(name)):
                    found[line] = f"`{name.id}` is set here, and the edit of line {change.node.lineno} may belong here."
        return {line: found[line] for line in [each for each in self._ranked if each in found][:1]}


def _quoted(text: str) -> str:
    return textwrap.shorten(text, _LONGEST_QUOTE, placeholder=" …")
