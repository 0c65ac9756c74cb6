"""Builds the page that shows one element's values, bits and error."""

from html import escape

from kernelscope.reporting.colours import Theme
from kernelscope.schema import formatting
from kernelscope.schema.queries import Element
from kernelscope.schema.rules import INPUT, REFERENCE, TRUTH, in_float64, truth_for

_MEANINGS = {
    "error": "Actual minus expected; a ULP is one step of the dtype at the expected value",
    "relative": "|error| / (|expected| + 1e-6)",
    "limit": "The largest |error| that the rule allows this element",
}


def element_page(title: str, element: Element, theme: Theme, pair: tuple[str, str], origin: str = "") -> str:
    """Returns the element's page. The two implementations in `pair` come first, with their bits."""
    values = {reading.implementation: reading for reading in element.values}
    runs = {in_float64(each) for each in values}
    truths = {truth_for(each) for each in (*values, *runs)}
    rows = ""
    for implementation in dict.fromkeys([*pair, *values]):
        reading = values[implementation]
        if implementation in runs | truths and implementation not in pair:
            continue
        if implementation in (TRUTH, *runs, *truths):  # Their 64 bits would crowd out the others.
            name = "float64" if implementation in runs else "its truth" if implementation in truths else TRUTH
            rows += f"<tr><td>{name}</td><td colspan=2 style='white-space: pre'><b>{reading.value}</b></td></tr>"
            continue
        value = f"<td style='white-space: pre'><b>{reading.value}</b></td>"
        wrapping = "pre" if len(implementation) <= len(REFERENCE) else "normal"  # Only a long name may be broken.
        rows += f"<tr><td style='white-space: {wrapping}'>{escape(implementation)}</td>{value}"
        rows += f"<td align=right><small>{reading.hex}</small></td></tr>"
        if implementation in pair or (implementation == REFERENCE and not {TRUTH, *truths}.isdisjoint(pair)):
            for text in () if element.is_index else (reading.bits, *reading.decoded):
                rows += f"<tr><td colspan=3 style='color: {theme.dim}; font-size: small'>{text}</td></tr>"
    if INPUT in pair:
        return f"<b>{escape(title)}</b><table width=100%>{rows}</table>"
    within = element.ratio <= 1
    measures = (
        ("error", f"{formatting.number(element.error)} ({formatting.number(element.ulps)} ULPs)"),
        ("relative", formatting.number(element.relative)),
        ("limit", formatting.number(element.allowed)),
    )
    for name, text in () if element.is_index else measures:
        rows += f"<tr><td><span title='{_MEANINGS[name]}'>{name}</span></td><td colspan=2>{text}</td></tr>"
    outcome = f"{'✓ within' if within else '✗ past'} the limit ({escape(formatting.ratio(element.ratio))}×)"
    if not element.allowed:
        outcome = "✓ equal" if within else "✗ differs"
    outcome = "✓ a tie: either is right" if element.tie and within else outcome
    outcome = "✗ never written" if element.unwritten else outcome
    colour = theme.verdicts["pass" if within and not element.unwritten else "fail"]
    origin = origin and f"<br>{escape(origin)} <a href='source:'>Source</a>"
    head = f"<b>{escape(title)}</b><br><span style='color: {colour}'>{outcome}</span>{origin}"
    return f"{head}<table width=100%>{rows}</table>"
