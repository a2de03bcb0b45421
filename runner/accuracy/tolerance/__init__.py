"""Decide whether an engine's outputs are close enough to the reference."""
