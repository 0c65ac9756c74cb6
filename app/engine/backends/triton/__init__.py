"""Triton: its launches, its errors and its interpreter. Only this package touches Triton's private names."""
