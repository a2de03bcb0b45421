"""A job that runs, checks and times a model file."""
