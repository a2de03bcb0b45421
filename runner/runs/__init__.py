"""From a request to a plan, its execution and its exit status. The commands and `import dlm` both call this."""
