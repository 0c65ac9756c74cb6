"""Prints the results as Markdown."""

from collections import Counter

from results import logic, summary, verdict
from worker import FLOAT64, VERDICT

# Sums in another order move a float64 result by about 1e-15 of its RMS. A fault that moves it by more has changed it.
CHANGED = 1e-11
SIZES = {"under 1e-6": 1e-6, "1e-6 to 1e-4": 1e-4, "1e-4 to 1e-2": 1e-2, "over 1e-2": float("inf")}
LIBRARIES = {"liger": "Liger", "fla": "flash-linear-attention"}
VERDICTS = ("pass", "fail", "unsure", "error")


def print_all(rows):
    checks = {job: row for job, row in rows.items() if job.kind == VERDICT}
    moved = {job: rows.get(job._replace(kind=FLOAT64), {}).get("difference") for job in checks}
    ops = {job: row for job, row in sorted(checks.items(), key=lambda item: item[0].op) if not job.fault}
    faults = {job: row for job, row in checks.items() if job.fault}
    if environment := next(filter(None, (row.get("record", {}).get("environment") for row in ops.values())), None):
        print(environment["device"], environment["versions"])
    _each_op(ops, moved)
    _each_library(ops)
    if faults:
        _faults_by_size(faults, moved)
        _faults_to_look_at(faults, moved)


def _table(header, lines):
    print()
    for cells in (header, ["---"] * len(header), *lines):
        print("|", " | ".join(map(str, cells)), "|")


def _share(count, total):
    return f"{count} of {total} ({count / total:.1%})" if total else "0 of 0"


def _number(difference):
    return "" if difference is None else f"{difference:.0e}"


def _has_gradients(row):
    return any(each["kind"] == "gradient" for each in row.get("record", {}).get("outputs", ()))


def _each_op(ops, moved):
    def cells(job, row):
        tolerance = {True: "pass", False: "fail", None: ""}[row.get("tolerated")]
        remark = "" if verdict(row) == "pass" else summary(row).splitlines()[0]
        return job.op, verdict(row), logic(row), tolerance, _number(moved[job]), row["seconds"], remark

    header = "Op", "Verdict", "Logic", "Library's tolerance", "From the reference in float64", "Seconds", "Summary"
    _table(header, [cells(*item) for item in ops.items()])


def _each_library(ops):
    def cells(title, prefix):
        rows = [row for job, row in ops.items() if job.op.startswith(prefix)]
        counts, known = Counter(map(verdict, rows)), sum(logic(row) != "unknown" for row in rows)
        return (
            title,
            len(rows),
            sum(map(_has_gradients, rows)),
            *map(counts.__getitem__, VERDICTS),
            _share(known, len(rows)),
        )

    header = "Library", "Ops", "With gradients", "Pass", "False alarms", "Unsure", "Errors", "Logic known"
    _table(header, [*(cells(title, prefix) for prefix, title in LIBRARIES.items()), cells("Both", "")])


def _size(row, difference):
    if row.get("record", {}).get("error_kind") == "compile":
        return "does not compile"
    if difference is None:
        return "not measured"
    return "none" if difference <= CHANGED else next(name for name, limit in SIZES.items() if difference < limit)


def _faults_by_size(faults, moved):
    def cells(title, rows):
        counts = Counter(map(verdict, rows))
        return title, len(rows), sum(bool(row.get("tolerated")) for row in rows), *map(counts.__getitem__, VERDICTS)

    groups = {size: [] for size in (*SIZES, "none", "not measured", "does not compile")}
    for job, row in faults.items():
        groups[_size(row, moved[job])].append(row)
    changing = [row for size in SIZES for row in groups[size]]
    header = "Change in float64", "Faults", "Within the library's tolerance", *map(str.capitalize, VERDICTS)
    _table(header, [*(cells(*item) for item in groups.items()), cells("All", list(faults.values()))])
    failed = sum(verdict(row) == "fail" for row in changing)
    tolerated = sum(bool(row.get("tolerated")) for row in changing)
    print(f"\nOf the faults that change the float64 result, {_share(failed, len(changing))} fail.")
    print(f"The library's tolerance passes {_share(tolerated, len(changing))}.")


def _faults_to_look_at(faults, moved):
    """Lists the faults that change the result and do not fail, and those that change nothing and do not pass."""
    expected = dict.fromkeys(SIZES, "fail") | {"none": "pass"}
    lines = [
        (job.op, job.fault, _number(moved[job]), verdict(row), logic(row))
        for job, row in faults.items()
        if verdict(row) != expected.get(_size(row, moved[job]), verdict(row))
    ]
    if lines:
        _table(("Op", "Fault", "Change in float64", "Verdict", "Logic"), lines)
