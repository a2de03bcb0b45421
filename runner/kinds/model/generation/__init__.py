"""A model's job under `generate`."""
