"""A kind of job for the tests: it counts the words of a text with `wc`."""
