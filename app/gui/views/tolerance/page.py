"""Builds the Tolerance tab's page. Each link applies the rule or the tolerance that it names."""

from html import escape

from kernelscope.reporting import wording
from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.report import Verdict
from kernelscope.schema.rules import RULE_TITLES, RULES, SingleChoice, Tolerance
from kernelscope.schema.tuning import MARGIN, InjectedFaults, Suggestion, ToleranceStudy

_MAX_PAIRS = 4


def choice_of(link: str) -> SingleChoice:
    return link if link in RULES else Tolerance(*map(float, link.split("/")))  # type: ignore[arg-type]


def injected_faults_section(injected_faults: InjectedFaults, pinned: Verdict | None, theme: Theme) -> str:
    """`pinned` is the verdict, under the rule in force, on a pinned run that the default rule fails."""

    def outcome(verdict: Verdict) -> str:
        return _coloured("✓ caught", "pass", theme) if verdict == "fail" else _coloured("✗ let through", "fail", theme)

    rows = [(each.name, outcome(each.verdict), wording.fault_size(each)) for each in injected_faults.faults]
    if pinned:
        rows.insert(0, ("<b>the pinned run's fault</b>", outcome(pinned), ""))
    page = _heading("What would this let through?") + _table(
        rows, "The worst error over the limit, with this fault injected into the right answer"
    )
    smallest = min(injected_faults.faults, key=lambda each: each.ratio, default=None)
    if (
        injected_faults.rounding_only
        and smallest
        and not any(each.as_a_whole for each in injected_faults.faults)
        and wording.times_the_limit(smallest.ratio)
    ):
        page += (
            f"<div style='color: {theme.dim}'>"
            f"Rounding alone is at {formatting.ratio(injected_faults.rounding_only.ratio)}× the limit, "
            f"and the smallest injected fault at {formatting.ratio(smallest.ratio)}×.</div>"
        )
    return page


def passing_pairs_section(
    study: ToleranceStudy, suggestion: Suggestion | str, in_force: SingleChoice, output: str | None, theme: Theme
) -> str:
    """Returns the advice for one output, which is named if the run has several."""
    pairs, scope = study.needs.pairs()[:_MAX_PAIRS], "" if output is None else f" for {escape(output)} only"
    page = _heading(f"Tightest passing pairs{scope}")
    page += "<br>".join(map(_link, pairs)) if pairs else "None: a NaN or an infinity is unmatched."
    if pairs:
        page += f"<br><span style='color: {theme.dim}'>They hold for this seed only. For a test, press Suggest.</span>"
    if study.hides_a_fault(output):
        page += f"<br>{_coloured(wording.PAIRS_HIDE_A_FAULT, 'fail', theme)}"
    if isinstance(suggestion, Suggestion):
        seeds = suggestion.seeds
        text = f"{MARGIN:g}× what {seeds} seeds need. It passes {suggestion.passed} of {seeds} other seeds."
        if suggestion.passed < seeds:
            text = _coloured(f"{text} A test with it would be flaky: try more seeds.", "fail", theme)
        if rtol := suggestion.tolerance.rtol:
            text += f" A fault of under {formatting.percent(rtol)} can pass it."
        text += " It is in use." if in_force == suggestion.tolerance else " Click it to use it."
        suggestion = f"{_link(suggestion.tolerance)}<div style='color: {theme.dim}'>{text}</div>"
    else:
        suggestion = escape(suggestion)
    return page + (_heading(f"Suggestion{scope}") + suggestion if suggestion else "")


def rules_section(study: ToleranceStudy, several_outputs: bool, theme: Theme) -> str:
    rows = [
        (
            f"<a href='{each.rule}' title='{escape(RULES[each.rule])}'>{RULE_TITLES[each.rule]}</a>",
            _coloured(wording.marked(each.verdict), each.verdict, theme),
            f"{each.mismatched:,}",
        )
        for each in study.rule_verdicts
        if each.verdict
    ]
    heading = _heading(f"Each rule on {'all outputs' if several_outputs else 'this result'}, and its mismatches")
    return heading + _table(
        rows, "Elements past the limit of that rule. Some rules allow a few, or judge only the whole"
    )


def _link(tolerance: Tolerance) -> str:
    return f"<a href='{tolerance.atol!r}/{tolerance.rtol!r}'>atol {tolerance.atol:g}, rtol {tolerance.rtol:g}</a>"


def _coloured(text: str, verdict: Verdict, theme: Theme) -> str:
    return f"<span style='color: {theme.verdicts[verdict]}'>{text}</span>"


def _heading(text: str) -> str:
    return f"<div style='margin-top: 5px'><b>{text}</b></div>"


def _table(rows: list[tuple[str, str, str]], tooltip: str) -> str:
    lines = (
        f"<tr><td>{name}</td><td>{outcome}</td><td align=right><span title='{tooltip}'>{number}</span></td></tr>"
        for name, outcome, number in rows
    )
    return f"<table width=100% cellspacing=0>{''.join(lines)}</table>"
