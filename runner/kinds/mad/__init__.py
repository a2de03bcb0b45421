"""Read the suites of MAD and madengine as ordinary entries."""
