"""Checks a whole model against its reference, module by module and step by step."""
