"""madengine's perf.csv: write it, read it, and import it into a history."""
