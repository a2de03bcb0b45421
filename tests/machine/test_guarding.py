"""Cores and sensors: what keeps a measurement clean, and what flags one that is not."""

import os
import shutil
import threading
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.machine import cores, sensors
from runner.machine.cores import CorePlan, share_cores
from runner.machine.gpus import discover_gpus
from runner.machine.sensors import Sampler
from runner.records import Gpu
from tests.rigs.command import wait_until


@pytest.fixture
def server(gpu_host, monkeypatch):
    """Four GPUs on two sockets of 16 cores; CPU n + 32 is the second thread of core n."""
    host = gpu_host(4)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    for cpu in range(64):
        host.write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 32},{cpu % 32 + 32}\n")
    for index in range(4):
        host.write(f"sys/bus/pci/devices/{host.pci(index)}/local_cpulist", ("0-15,32-47", "16-31,48-63")[index // 2])
    return discover_gpus()


def test_each_gpu_gets_whole_cores_of_its_own_socket(server):
    plan = share_cores(server)
    for gpu in server:
        share = plan.of([gpu])
        assert len(share) == 14
        assert {cpu % 32 // 16 for cpu in share} == {gpu.index // 2}
        assert {(cpu + 32) % 64 for cpu in share} == set(share)
    assert sorted(plan.of(server) + plan.spare) == list(range(64))
    assert 0 in plan.spare


def test_two_runs_on_different_gpus_get_different_cores(server):
    one, two = (share_cores([gpu]).of([gpu]) for gpu in server[:2])
    assert one == share_cores(server).of(server[:1])
    assert not set(one) & set(two)


def test_an_allocation_is_shared_among_the_gpus_in_use(server, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16, 25)))
    assert share_cores(server[:1]).of(server[:1]) == tuple(range(17, 25))


def test_too_few_cores_are_not_shared_out(server, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert share_cores(server) == CorePlan()


@given(st.integers(1, 80), st.lists(st.sets(st.integers(0, 79)), min_size=1, max_size=9))
def test_shares_never_overlap_or_fall_short(count, near):
    gpus = [Gpu(index, "amd", pci=str(index)) for index in range(len(near))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(count)))
        patch.setattr(cores, "read_cpus", lambda path: near[int(path.parent.name)] if "local" in path.name else ())
        plan = share_cores(gpus)
    shares = [set(plan.of([gpu])) for gpu in gpus]
    assert not any(one & two for one, two in combinations([*shares, set(plan.spare)], 2))
    assert plan == CorePlan() or (plan.spare and min(map(len, shares)) >= 2)


def test_a_job_on_two_cards_gets_their_sum_and_peak(gpu_host):
    host = gpu_host(2)
    with Sampler(discover_gpus()) as sampler:
        host.set_sensors(0, busy_percent=90, memory_bytes=3 << 30, watts=250, celsius=70)
        wait_until(lambda: "gpu_temperature" in sampler.metrics and sampler.metrics["gpu_temperature"].value == 70)
        wait_until(lambda: sampler.metrics["gpu_power"].value > 200)
        host.set_sensors(0)
    metrics = sampler.metrics
    assert (metrics["gpu_memory"].value, metrics["gpu_memory"].unit) == (3 * 1024 + 10, "MiB")
    assert 0 < metrics["gpu_use"].value <= 45
    assert 80 < metrics["gpu_power"].value <= 290
    assert {metric.better for metric in metrics.values()} == {None}
    assert sampler.warnings == ()


def test_use_and_power_cover_the_timed_part_and_memory_the_whole_job(gpu_host, monkeypatch):
    monkeypatch.setattr(sensors, "_INTERVAL_S", 0.01)
    host, timing = gpu_host(1), threading.Event()
    with Sampler(discover_gpus(), is_timing=timing.is_set) as sampler:
        host.set_sensors(0, memory_bytes=5 << 30)
        wait_until(lambda: "gpu_memory" in sampler.metrics and sampler.metrics["gpu_memory"].value == 5 * 1024)
        assert set(sampler.metrics) == {"gpu_memory", "gpu_temperature"}
        host.set_sensors(0, busy_percent=90, watts=250)
        timing.set()
        wait_until(lambda: "gpu_power" in sampler.metrics)
    assert [sampler.metrics[name].value for name in ("gpu_use", "gpu_power", "gpu_memory")] == [90, 250, 5 * 1024]


@pytest.mark.parametrize(
    ("state", "warning"),
    [
        ({"busy_percent": 97}, "GPU 1 was already busy when the job started (97% in use)"),
        ({"memory_bytes": 32 << 30}, "GPU 1 was already busy when the job started (32 GiB of memory taken)"),
        ({"celsius": 99}, "GPU 1 reached 99 °C, where it may slow itself down"),
    ],
)
def test_a_busy_or_hot_gpu_is_flagged(gpu_host, monkeypatch, state, warning):
    monkeypatch.setattr(sensors, "_SETTLING_S", 0.01)
    gpu_host(2).set_sensors(1, **state)
    with Sampler(discover_gpus()) as sampler:
        pass
    assert sampler.warnings == (warning,)


def test_the_trace_of_the_job_before_is_waited_out(gpu_host, monkeypatch):
    host = gpu_host(1)
    host.set_sensors(0, busy_percent=60)
    monkeypatch.setattr(sensors, "_SETTLING_S", 600)
    monkeypatch.setattr(sensors.stopping, "sleep", lambda _: host.set_sensors(0))
    with Sampler(discover_gpus()) as sampler:
        pass
    assert (sampler.warnings, sampler.metrics["gpu_use"].value) == ((), 0)


def test_partitions_share_their_cards_sensors(gpu_host):
    host = gpu_host(2)
    second = host.root / "sys/class/kfd/kfd/topology/nodes/2/properties"
    second.write_text(second.read_text().replace("location_id 4352", "location_id 4097"))
    host.set_sensors(0, busy_percent=80, watts=300)
    with Sampler(discover_gpus()[:1]) as one:
        pass
    assert one.warnings == ()
    host.set_sensors(0, watts=300)
    with Sampler(discover_gpus()) as both:
        pass
    assert both.metrics["gpu_power"].value == 300


def test_missing_and_odd_sensors_give_no_figure(gpu_host):
    host = gpu_host(1)
    card = f"sys/bus/pci/devices/{host.pci(0)}"
    shutil.rmtree(host.root / card / "hwmon")
    host.write(f"{card}/gpu_busy_percent", "N/A\n")
    with Sampler(discover_gpus()) as sampler:
        pass
    assert set(sampler.metrics) == {"gpu_memory"}
