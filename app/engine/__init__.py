"""Checks a case: load, execute, run in float64, judge, diagnose. docs/architecture.md gives the order."""
