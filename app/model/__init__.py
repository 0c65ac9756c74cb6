"""Frozen plain data that every part shares. No torch, no Qt."""
