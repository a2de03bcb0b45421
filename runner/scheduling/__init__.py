"""Prepare jobs, give them GPUs and cores, and launch them."""
