"""Keep jobs that listen on fixed ports from sharing the host's network, where one could reach the other's server."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from runner.executors.interface import Executor
from runner.machine.leases import try_lease_network
from runner.specs.job import Job
from runner.support import progress, stopping

OWN_NETWORK = (
    "another job had the host's network, so it ran in one of its own. "
    "If it needs the host's, put `--network host` in its additional_docker_run_options"
)
_RETRY_S = 0.1


@contextmanager
def on_a_free_network(job: Job, executor: Executor, *, may_wait: bool) -> Iterator[Job]:
    """Hold the host's network for the block, or give the job with a network of its own in place of that."""
    rule = job.container.busy_host_network
    if rule == "share":
        yield job
        return
    lease = try_lease_network()
    if lease is None and may_wait:
        if rule == "leave" and executor.has_own_networks():
            yield replace(job, container=replace(job.container, network="bridge"))
            return
        with progress.activity(f"{job.title} waits for the host's network, which another job has"):
            while (lease := try_lease_network()) is None:
                stopping.sleep(_RETRY_S)
    try:
        yield job
    finally:
        if lease:
            lease.release()
