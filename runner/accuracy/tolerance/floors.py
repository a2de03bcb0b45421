"""The differences that any sound engine may show, however little the reference's own rounding moves a value."""

RELATIVE_FLOOR = {"fp32": 1e-4, "tf32": 1e-3, "fp16": 4e-3, "bf16": 1.6e-2}
"""A share of a value's size plus the mean size in its row."""
ABSOLUTE_FLOOR = {"fp32": 1e-37, "tf32": 1e-37, "fp16": 2.0**-23, "bf16": 1e-37}
"""Twice the smallest step of the type, or for fp32 what flushing to zero loses."""
