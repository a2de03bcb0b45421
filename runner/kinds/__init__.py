"""The kinds of job, one folder each, and the interface through which the rest of dlm knows them."""
