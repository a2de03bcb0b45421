"""dlm: a containerized benchmark and accuracy runner. Programs use it through `import dlm`."""

from runner import compat

__version__ = "1.0.0"

compat.install()
