"""A model's job under `scenario`."""
