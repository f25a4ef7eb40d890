"""Many pieces of work through joblib, where one that fails or kills its worker fails alone."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, NamedTuple, TypeVar

from ctprep.errors import CtprepError, ScanError, StoreError

T = TypeVar("T")

# Short scans travel in batches of about this many slices, to hide the cost of a task.
BATCH_WEIGHT = 64


class Outcome(NamedTuple):
    position: int  # of the item
    result: Any
    error: str | None


def count_workers(jobs: int | None) -> int:
    """`jobs`, or every core that this process may use."""
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise CtprepError(f"jobs must be a whole number, at least 1: {jobs!r}")
    if jobs is not None:
        return jobs
    from joblib import cpu_count

    return int(cpu_count())


def run_all(
    work: Callable[[T, int], Any], items: Sequence[T], weights: Sequence[int], *, jobs: int
) -> Iterator[Outcome]:
    """Call `work(item, threads)` for each item, on at most `jobs` cores, in any order."""
    if jobs == 1 or len(items) <= 1:
        for position, item in enumerate(items):
            yield from _run_batch(work, [(position, item)], jobs)
        return
    # Longest first, so that no core waits at the end. An item longer than one core's share of
    # the whole would still keep the rest waiting, so those run first, on several threads each.
    order = sorted(range(len(items)), key=lambda position: -weights[position])
    share = sum(weights) / jobs
    long = sum(weight > share for weight in weights)
    if long > jobs // 2:
        long = 0  # they could have only one thread each
    for stage in (order[:long], order[long:]):
        batches = _batches(stage, weights, min(BATCH_WEIGHT, share / 8))
        if batches:
            yield from _run_on_workers(work, items, batches, jobs)


def _batches(positions: list[int], weights: Sequence[int], enough: float) -> list[list[int]]:
    batches: list[list[int]] = []
    weight = enough
    for position in positions:
        if weight >= enough:
            batches.append([])
            weight = 0
        batches[-1].append(position)
        weight += weights[position] + 2  # what any item costs, however short
    return batches


def _run_on_workers(
    work: Callable[[T, int], Any],
    items: Sequence[T],
    batches: list[list[int]],
    jobs: int,
    *,
    retrying: bool = False,
) -> Iterator[Outcome]:
    from joblib import Parallel, delayed

    threads = max(1, jobs // len(batches))
    waiting = iter(batches)
    started: dict[int, None] = {}

    def tasks() -> Iterator[Any]:
        for batch in waiting:
            started.update(dict.fromkeys(batch))
            yield delayed(_run_batch)(work, [(i, items[i]) for i in batch], threads)

    while True:
        results = None
        try:
            results = Parallel(
                jobs,
                backend="loky",
                return_as="generator_unordered",
                batch_size=1,
                max_nbytes=None,
                initializer=_prepare_worker,
                initargs=(os.getpid(),),
            )(tasks())
            for outcomes in results:
                for outcome in outcomes:
                    del started[outcome.position]
                    yield outcome
            return
        except BrokenExecutor:
            suspects = list(started)
            started.clear()
        finally:
            if results is not None:
                with warnings.catch_warnings(action="ignore"):  # joblib counts the tasks it drops
                    results.close()
        if retrying:
            cause = "its worker died twice, out of memory or on a damaged file; leave it out"
            yield Outcome(batches[0][0], None, cause)
            return
        # Any of these may have killed the worker. Alone, only the guilty one does so again.
        for position in suspects:
            yield from _run_on_workers(work, items, [[position]], jobs, retrying=True)


def _run_batch(
    work: Callable[[T, int], Any], batch: list[tuple[int, T]], threads: int
) -> list[Outcome]:
    return [Outcome(position, *attempt(work, item, threads)) for position, item in batch]


def attempt(work: Callable[[T, int], Any], item: T, threads: int) -> tuple[Any, str | None]:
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
