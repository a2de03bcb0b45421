"""What dlm offered while Slurm was its only cluster."""

from __future__ import annotations

SUBMISSION = "slurm/submission.json"
