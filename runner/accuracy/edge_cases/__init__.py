"""Untimed samples of other shapes and values, which reach faults that the timed samples do not."""
