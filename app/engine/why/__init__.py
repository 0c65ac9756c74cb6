"""Why a candidate fails: evidence from its result, and experiments on it. docs/findings.md gives the method."""
