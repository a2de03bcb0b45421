"""Which jobs share an allocation, and in what order they take it."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import TypeVar

from runner.records import Schedule
from runner.scheduling.gpu_pool import GpuPool
from runner.specs.job import Job

_T = TypeVar("_T")

Batch = tuple[Job, ...]


def batches_of(jobs: Sequence[Job], schedule: Schedule) -> list[Batch]:
    """Group the jobs. With several rounds, the releases of one model and variant take turns on the same GPUs."""
    if schedule.rounds == 1:
        return [(job,) for job in jobs]
    groups: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        groups.setdefault((job.model, repr(sorted(job.variant.items()))), []).append(job)
    batches = []
    for group in groups.values():
        nvidia = tuple(job for job in group if job.vendor == "nvidia")
        if nvidia and any(job.vendor == "amd" for job in group):
            batches += [tuple(job for job in group if job.vendor != "nvidia"), nvidia]
        else:
            batches.append(tuple(group))
    return batches


def split_by_gpus(batch: Batch, pool: GpuPool) -> list[Batch]:
    """Split a batch whose releases have too few GPUs in common to take turns on them."""
    parts: list[Batch] = []
    for job in batch:
        for position, part in enumerate(parts):
            joined = (*part, job)
            if len(pool.shared_by(joined)) >= max(map(pool.count_for, joined)):
                parts[position] = joined
                break
        else:
            parts.append((job,))
    return parts


def launch_order(members: Sequence[_T], round_number: int, seed: str) -> list[_T]:
    """Shuffle in odd rounds and reverse that in the next, so that no release gains by its position."""
    order = random.Random(f"{seed} {(round_number + 1) // 2}").sample(members, len(members))
    return order if round_number % 2 else order[::-1]
