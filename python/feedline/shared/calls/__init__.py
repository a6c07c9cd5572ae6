"""Turns a call of a cached function into a key, and its result into bytes and back."""
