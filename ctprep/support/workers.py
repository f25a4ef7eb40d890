"""Many pieces of work on many cores, where one that fails or kills its worker fails alone."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from ctprep.errors import CtprepError, ScanError, StoreError
from ctprep.support.extras import require
from ctprep.support.memory import keep_freed
from ctprep.support.progress import progress_bar

if TYPE_CHECKING:
    from ctprep.support.cluster import Cluster

T = TypeVar("T")
Work = Callable[[T, int], Any]  # takes an item, and the number of threads that it may use

# Short scans travel in batches of about this many slices, to hide the cost of a task.
BATCH_WEIGHT = 128
DIED = "its worker died twice, out of memory or on a damaged file; leave it out"


class Outcome(NamedTuple):
    position: int  # of the item
    result: Any
    error: str | None


class Workers:
    """`jobs` cores of this machine, all by default, or the Dask cluster at `scheduler`."""

    def __init__(
        self, jobs: int | None = None, scheduler: str | None = None, *, progress: bool = False
    ) -> None:
        if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
            raise CtprepError(f"jobs must be a whole number, at least 1: {jobs!r}")
        self._jobs, self._scheduler, self.progress = jobs, scheduler, progress
        self._cluster: Cluster | None = None

    def __enter__(self) -> Self:
        if self._scheduler is not None:
            require("cluster", "distributed")
            from ctprep.support.cluster import Cluster

            self._cluster = Cluster(self._scheduler)
        return self

    def __exit__(self, *error: object) -> None:
        if self._cluster is not None:
            self._cluster.close()

    @cached_property
    def count(self) -> int:
        if self._jobs is not None:
            return self._jobs
        from joblib import cpu_count  # it heeds affinity and cgroup limits

        return int(cpu_count())

    def run(
        self,
        work: Work[T],
        items: Sequence[T],
        weights: Sequence[int],
        action: str = "",
        unit: str = "slices",
        worth_workers: int = 0,
    ) -> Iterator[Outcome]:
        """Call `work` on each item, and yield the outcomes in any order.

        Below a total weight of `worth_workers`, starting workers would cost more than it saves.
        """
        chosen = self if sum(weights) >= worth_workers else Workers(1)
        with progress_bar(action, sum(weights), unit, show=self.progress) as bar:
            for outcome in chosen._outcomes(work, items, weights):
                bar.update(weights[outcome.position])
                yield outcome

    def _outcomes(
        self, work: Work[T], items: Sequence[T], weights: Sequence[int]
    ) -> Iterator[Outcome]:
        # Longest first, so that no core waits at the end.
        order = sorted(range(len(items)), key=lambda position: -weights[position])
        if self._cluster is not None:
            share = sum(weights) / max(1, self._cluster.threads())
            yield from self._run_batches(work, items, _batches(order, weights, share), 1)
        elif len(items) <= 1 or self.count == 1:
            for position, item in enumerate(items):
                yield Outcome(position, *attempt(work, item, self.count))
        else:
            # Items longer than one core's share of the whole would keep the other cores waiting
            # all the same, so they run first, on several threads each.
            share = sum(weights) / self.count
            long = sum(weight > share for weight in weights)
            if long > self.count // 2:
                long = 0  # they could have only one thread each
            for stage in (order[:long], order[long:]):
                if batches := _batches(stage, weights, share):
                    threads = max(1, self.count // len(batches))
                    yield from self._run_batches(work, items, batches, threads)

    def _map(self, tasks: Iterator["Task"]) -> Generator[list[Outcome]]:
        if self._cluster is not None:
            return self._cluster.map(_run_task, tasks)
        from joblib import Parallel, delayed

        options = {"return_as": "generator_unordered", "batch_size": 1, "max_nbytes": None}
        start = {"initializer": _prepare_worker, "initargs": (os.getpid(),)}
        return Parallel(self.count, "loky", **start, **options)(map(delayed(_run_task), tasks))

    def _run_batches(
        self,
        work: Work[T],
        items: Sequence[T],
        batches: list[list[int]],
        threads: int,
        *,
        retrying: bool = False,
    ) -> Iterator[Outcome]:
        waiting = iter(batches)
        started: dict[int, None] = {}

        def tasks() -> Iterator[Task]:
            for batch in waiting:
                started.update(dict.fromkeys(batch))
                yield Task(work, [(i, items[i]) for i in batch], threads, os.getpid())

        broken = True
        while broken:
            results, broken = None, False
            try:
                results = self._map(tasks())
                for outcomes in results:
                    for outcome in outcomes:
                        del started[outcome.position]
                        yield outcome
            except BrokenExecutor:
                broken = True
            finally:
                if results is not None:
                    with warnings.catch_warnings(action="ignore"):  # about the tasks it drops
                        results.close()
            suspects = list(started)
            started.clear()
            # Any of these may have killed a worker. Alone, only the guilty one does so again.
            for position in suspects:
                if retrying:
                    yield Outcome(position, None, DIED)
                else:
                    yield from self._run_batches(work, items, [[position]], threads, retrying=True)


def _batches(positions: list[int], weights: Sequence[int], share: float) -> list[list[int]]:
    batches: list[list[int]] = []
    weight = enough = min(BATCH_WEIGHT, share / 8)
    for position in positions:
        if weight >= enough:
            batches.append([])
            weight = 0
        batches[-1].append(position)
        weight += weights[position] + 2  # what any item costs, however short
    return batches


@dataclass(frozen=True)
class Task:
    """One opaque argument, which Dask does not search for tasks."""

    work: Work[Any]
    items: list[tuple[int, Any]]
    threads: int
    caller: int  # its process id


def _run_task(task: Task) -> list[Outcome]:
    if os.getpid() != task.caller:  # a Dask worker can be a thread of the user's own process
        keep_freed()
    return [Outcome(i, *attempt(task.work, item, task.threads)) for i, item in task.items]


def attempt(work: Work[T], item: T, threads: int) -> tuple[Any, str | None]:
    """The result, or why this item failed."""
    try:
        return work(item, threads), None
    except StoreError:
        raise  # it would fail every other item too
    except ScanError as error:
        return None, str(error)
    except MemoryError:
        return None, "it does not fit in memory; lower --jobs"
    except Exception as error:  # decoders raise anything on a damaged file
        return None, f"{type(error).__name__}: {error}"


def _prepare_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it: the next run may be writing by then."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
