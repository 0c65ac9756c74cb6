"""The results of a run, as a file with one JSON object for each job."""

import json

from mutations import Fault
from worker import Job


def read(path):
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    return {Job(row["kind"], row["op"], Fault(**row["fault"]) if row["fault"] else None): row for row in rows}


def append(path, job, result, seconds):
    fault = job.fault._asdict() if job.fault else None
    row = {"kind": job.kind, "op": job.op, "fault": fault, "seconds": round(seconds, 2), **result}
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(row), file=file)
    return row


def verdict(row):
    return row["record"]["verdict"] if "record" in row else "error"


def logic(row):
    return row.get("record", {}).get("logic", "unknown")


def summary(row):
    return row["record"]["summary"] if "record" in row else row["error"].strip().splitlines()[-1]
