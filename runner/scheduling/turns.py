"""Share a run's slots and GPUs among its batches, which give them back while they are only being judged."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from runner.machine.cores import share_cores
from runner.records import Gpu
from runner.scheduling.batches import Batch
from runner.scheduling.gpu_pool import needs_gpus
from runner.scheduling.launcher import Allocation, Launcher
from runner.support import stopping

# Between two launches of a batch its GPUs are kept for this long, so that the releases' turns stay close together.
_KEPT_WHILE_JUDGING_S = 1.0
_MIN_CORES_PER_JOB = 2


class Slots:
    """Limits how many batches launch at once, and how many more are being judged."""

    def __init__(self, width: int, gpus: Sequence[Gpu], *, cpu_jobs_overlap: bool) -> None:
        self._width = width
        self._core_plan = share_cores(gpus) if width > 1 and gpus else None
        self._cpu_jobs_overlap = cpu_jobs_overlap
        self._changed = threading.Condition()
        self._holders: dict[int, Turn] = {}
        self._turns: set[Turn] = set()

    @property
    def has_spare_cores(self) -> bool:
        """Whether a launch can be judged without disturbing the timing of the next."""
        return bool(self._core_plan and self._core_plan.spare)

    def take(self, turn: Turn) -> int:
        """Wait until the batch may launch, and return the number of its slot."""

        def has_room() -> bool:
            # Judging may take much memory, so it must not fall ever further behind.
            if len(self._holders) >= self._width or len(self._turns | {turn}) > 2 * self._width:
                return False
            # Jobs on the CPU would disturb each other's timing, so they overlap only when --jobs asks for it.
            return self._cpu_jobs_overlap or turn.needs_gpus or all(one.needs_gpus for one in self._holders.values())

        with self._changed:
            self._changed.wait_for(has_room)
            stopping.check()
            slot = min(set(range(self._width)) - set(self._holders))
            self._holders[slot] = turn
            self._turns.add(turn)
            return slot

    def free(self, turn: Turn, *, for_good: bool = False) -> None:
        with self._changed:
            self._holders = {slot: holder for slot, holder in self._holders.items() if holder is not turn}
            if for_good:
                self._turns.discard(turn)
            self._changed.notify_all()

    def others(self, turn: Turn) -> list[Turn]:
        with self._changed:
            return [other for other in self._turns if other is not turn]

    def with_cores(self, allocation: Allocation, slot: int) -> Allocation:
        if plan := self._core_plan:
            return dataclasses.replace(allocation, cores=plan.of(allocation.gpus), spare_cores=plan.spare)
        return dataclasses.replace(allocation, cores=_cores_of_slot(slot, self._width))


class Turn:
    """One batch's hold on a slot and on GPUs. Whenever it takes GPUs again, they are the same ones."""

    def __init__(self, batch: Batch, slots: Slots, launcher: Launcher, earlier_gpus: Sequence[Gpu]) -> None:
        self.needs_gpus = any(map(needs_gpus, batch))
        self.gpus = tuple(earlier_gpus)
        self._batch = batch
        self._slots = slots
        self._launcher = launcher
        self._slot: int | None = None
        self._allocation: Allocation | None = None
        self._lease = ExitStack()

    @property
    def is_holding_gpus(self) -> bool:
        return self.needs_gpus and self._allocation is not None

    def wait_for_slot(self) -> int:
        if self._slot is None:
            self._slot = self._slots.take(self)
        return self._slot

    def take(self) -> Allocation:
        """Wait for whatever the batch does not hold."""
        slot = self.wait_for_slot()
        if self._allocation is None:
            lease = self._launcher.allocate(
                max(self._batch, key=self._launcher.pool.count_for),
                same_as=self.gpus,
                is_ours=lambda: any(other.is_holding_gpus for other in self._slots.others(self)),
                shared_with=self._batch,
                rather_not=[gpu for other in self._slots.others(self) for gpu in other.gpus],
            )
            self._allocation = self._slots.with_cores(self._lease.enter_context(lease), slot)
            self.gpus = self._allocation.gpus
        return self._allocation

    def for_launch(self, *, is_last: bool) -> Allocation:
        """Return the allocation of one launch, which is given back while that is judged."""
        allocation = self.take()
        if not allocation.gpus:
            return allocation
        return dataclasses.replace(
            allocation, while_judging=lambda: _after(0 if is_last else _KEPT_WHILE_JUDGING_S, self._give_back)
        )

    def close(self) -> None:
        self._give_back()
        self._slots.free(self, for_good=True)

    def _give_back(self) -> None:
        self._lease.close()
        self._allocation = None
        if self._slots.has_spare_cores:
            self._slot = None
            self._slots.free(self)


@contextmanager
def _after(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Do something once the block has lasted this long."""
    if not seconds:
        action()
        yield
        return
    timer = threading.Timer(seconds, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _cores_of_slot(slot: int, width: int) -> tuple[int, ...]:
    """Give each parallel job of a run without GPUs an equal share of the cores, if there are enough."""
    cores = sorted(os.sched_getaffinity(0))
    share = len(cores) // width
    if width == 1 or share < _MIN_CORES_PER_JOB:
        return ()
    return tuple(cores[slot * share : (slot + 1) * share])
