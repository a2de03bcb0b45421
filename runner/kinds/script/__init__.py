"""A job that runs a script, and is judged by what it reports."""
