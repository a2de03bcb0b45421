"""Read what a script printed or wrote as metrics and test results."""
