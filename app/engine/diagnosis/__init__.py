"""Why a candidate fails: patterns in its result, and experiments on it. docs/findings.md gives the method."""
