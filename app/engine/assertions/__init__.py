"""Turns the two operands of an assertion into a reference and a candidate, from one recorded run of its test."""
