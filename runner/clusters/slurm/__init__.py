"""Hand a run to Slurm: job arrays over a shared results folder."""
