"""The suites, Dockerfiles and scripts that come with dlm."""

from pathlib import Path


def bundled(*parts: str) -> Path:
    """Return a path such as `bundled("dockerfiles")`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    root = package.parent if (package.parent / "zoo.yaml").is_file() else package / "bundled"
    return root.joinpath(*parts)
