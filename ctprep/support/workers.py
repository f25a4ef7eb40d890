"""Many pieces of work on many cores, where one that fails or kills its worker fails alone."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from ctprep.errors import CtprepError
from ctprep.support.extras import require
from ctprep.support.progress import progress_bar
from ctprep.support.tasks import Attempt, T, Task, Work, run_task, try_item

if TYPE_CHECKING:
    from ctprep.support.cluster import Cluster

# Short scans travel in batches of about this many slices, to hide the cost of a task.
BATCH_WEIGHT = 128
DIED = (
    "its worker died twice, probably from lack of memory or on a damaged file; "
    "lower --jobs, or leave it out with --exclude"
)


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
        from loky import cpu_count  # it heeds affinity and cgroup limits

        return int(cpu_count())

    def run(
        self,
        work: Work[T],
        items: Sequence[T],
        weights: Sequence[int],
        action: str = "",
        unit: str = "slices",
        worth_workers: int = 0,
        *,
        spare_memory: bool = False,
    ) -> Iterator[Outcome]:
        """Call `work` on each item, and yield the outcomes in any order.

        Below a total weight of `worth_workers`, starting workers would cost more than it saves.
        With `spare_memory`, even a lone item above it goes to a worker.
        """
        chosen = self if sum(weights) >= worth_workers else Workers(1)
        with progress_bar(action, sum(weights), unit, show=self.progress and bool(action)) as bar:
            for outcome in chosen._outcomes(work, items, weights, spare_memory):
                bar.update(weights[outcome.position])
                yield outcome

    def _outcomes(
        self, work: Work[T], items: Sequence[T], weights: Sequence[int], spare_memory: bool
    ) -> Iterator[Outcome]:
        # Longest first, so that no core waits at the end.
        order = sorted(range(len(items)), key=lambda position: -weights[position])
        if self._cluster is not None:
            share = sum(weights) / max(1, self._cluster.threads())
            yield from self._run_batches(work, items, _batches(order, weights, share), 1)
        elif (len(items) <= 1 and not spare_memory) or self.count == 1:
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

    def _map(self, tasks: Iterator[Task]) -> Generator[dict[int, Attempt]]:
        if self._cluster is not None:
            return self._cluster.map(run_task, tasks)
        from ctprep.support.processes import map_in_processes

        return map_in_processes(run_task, tasks, self.count)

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
                yield Task(work, [(i, items[i]) for i in batch], threads)

        broken = True
        while broken:
            results, broken = None, False
            try:
                results = self._map(tasks())
                for attempts in results:
                    for position, attempted in attempts.items():
                        del started[position]
                        yield Outcome(position, *attempted.reported())
            except BrokenExecutor:
                broken = True
            finally:
                if results is not None:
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


def attempt(work: Work[T], item: T, threads: int) -> tuple[Any, str | None]:
    """Do one item in this process. Returns its result, or why it failed."""
    return try_item(work, item, threads).reported()
