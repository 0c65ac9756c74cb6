"""Brings the description of a saved run from each older format to the next, as decoded maps and lists."""

from collections.abc import Callable, Collection
from typing import Any

from kernelscope.schema.saved import TensorKey

Map = dict[str, Any]


def key_of_side(side: str, output: str, implementations: Collection[str]) -> TensorKey:
    """Returns the key of a tensor that format 1 names by its "side", which also said what the tensor holds."""
    if side in implementations:
        return TensorKey("values", side, output)
    if side in ("noise", "kept positions"):
        return TensorKey("noise" if side == "noise" else "positions", None, output)
    if side.startswith("unwritten by "):
        return TensorKey("unwritten", side.removeprefix("unwritten by "), output)
    if side.startswith("stored by "):
        return TensorKey("store marks" if output else "store table", side.removeprefix("stored by "), output or None)
    if side.endswith(", restarted"):
        return TensorKey("restarted", side.removesuffix(", restarted"), output)
    return TensorKey("values", side, output)


def _from_1(saved: Map) -> None:
    report, run = saved["report"], saved["report"]["run"]
    _rename(run, sides="implementations", narrowest="working_dtype")
    diagnoses = report.setdefault("diagnoses", {})
    for name, implementation in run["implementations"].items():
        _rename(implementation, doubts="warnings_if_failing")
        _rename_fault(implementation)
        for finding in implementation["findings"]:
            finding["source"] = "contract" if finding["cause"] == "other" else "guard"
        for finding in implementation.pop("suspicions", ()):
            implementation["findings"].append(finding | {"source": "repetition" if finding["confirmed"] else "launch"})
        if causes := implementation.pop("causes", None):
            diagnoses.setdefault(name, {"findings": causes, "preliminary": True})
        sources = {each["summary"]: each["source"] for each in implementation["findings"]}
        for finding in diagnoses.get(name, {}).get("findings", ()):
            finding["source"] = sources.get(finding["summary"], "diagnosis")
    for judgement in report["judgements"]:
        _rename_fault(judgement)
    for each in (*report["pairs"], *(check for judgement in report["judgements"] for check in judgement["checks"])):
        _rename(each, figures="metrics")
    for tensor in saved["tensors"]:
        tensor["key"] = list(key_of_side(tensor.pop("side"), tensor.pop("output"), run["implementations"]))


def _rename(fields: Map, **new_names: str) -> None:
    fields.update({new: fields.pop(old) for old, new in new_names.items() if old in fields})


def _rename_fault(owner: Map) -> None:
    _rename(owner, fault="error")
    if error := owner.get("error"):
        _rename(error, side="implementation")
        error["type"] = "ErrorInfo"


MIGRATIONS: dict[int, Callable[[Map], None]] = {1: _from_1}  # by the version that each starts from
