"""Tasks on a Dask cluster."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker

from ctprep.errors import CtprepError, StorageError

CONNECT_SECONDS = 15
# A scheduler that is this slow to answer has hung.
ANSWER_SECONDS = 300
# A batch queue can take this long to start workers, or to replace them.
NO_WORKER_SECONDS = 3600
# Enough for workers that join during the run.
TASKS_AHEAD = 2048


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CtprepError(f"no Dask scheduler answers at {address}: {error}") from None

    def threads(self) -> int:
        try:
            return sum(self._client.nthreads(callback_timeout=ANSWER_SECONDS).values())
        except Exception as error:  # a closed client raises AttributeError, among others
            raise _failure("its scheduler does not answer") from error

    def map(self, function: Callable[[Any], Any], tasks: Iterator[Any]) -> Generator[Any]:
        """The results in any order. A task that keeps killing its worker gives none."""
        finished: SimpleQueue[Future] = SimpleQueue()
        running: set[Future] = set()
        try:
            while True:
                with self._reporting():
                    for task in islice(tasks, TASKS_AHEAD - len(running)):
                        future = self._client.submit(function, task, pure=False)
                        running.add(future)
                        future.add_done_callback(finished.put)
                    if not running:
                        return
                    future = self._next(finished)
                    running.remove(future)
                    with suppress(KilledWorker):
                        # A result that was lost with its worker is computed again first.
                        yield future.result(timeout=NO_WORKER_SECONDS)
        finally:
            # After an error or Ctrl-C, no task may start: the store is about to be unlocked.
            for future in running:
                future.release()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except CtprepError:
            raise
        except TimeoutError:
            raise _failure("all its workers went away, or none started") from None
        except Exception as error:  # Dask passes on whatever failed, here or on a worker
            if isinstance(error, CancelledError) or self._client.status != "running":
                raise _failure("its scheduler went away, or cancelled the work") from error
            raise _failure(
                f"{type(error).__name__}: {error}. Check that the scheduler and the workers have "
                "the same ctprep and Python as this machine"
            ) from error

    def _next(self, finished: SimpleQueue[Future]) -> Future:
        had_workers = time.monotonic()
        while time.monotonic() - had_workers < NO_WORKER_SECONDS:
            try:
                return finished.get(timeout=min(5, NO_WORKER_SECONDS))
            except Empty:
                if self.threads():
                    had_workers = time.monotonic()
        raise TimeoutError

    def close(self) -> None:
        with suppress(OSError):  # a scheduler that has hung must not hide the run's own result
            self._client.close(timeout=CONNECT_SECONDS)


def _failure(cause: str) -> StorageError:
    return StorageError(
        f"the cluster failed: {cause}. Finished scans are kept; run the same command to go on"
    )
