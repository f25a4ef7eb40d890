"""Tasks on a Dask cluster."""

import time
from collections.abc import Callable, Generator, Iterator
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker

from ctprep.errors import CtprepError, StorageError

CONNECT_SECONDS = 15
# A batch queue can take this long to start workers, or to replace them.
NO_WORKER_SECONDS = 3600
# Enough for workers that join during the run.
TASKS_AHEAD = 2048
GONE = "its scheduler or all its workers went away"


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CtprepError(f"no Dask scheduler answers at {address}: {error}") from None

    def threads(self) -> int:
        return sum(self._client.nthreads().values())

    def map(self, function: Callable[[Any], Any], tasks: Iterator[Any]) -> Generator[Any]:
        """The results in any order. A task that keeps killing its worker gives none."""
        finished: SimpleQueue[Future] = SimpleQueue()
        running = 0  # Dask cancels these when the client closes
        try:
            while True:
                for task in islice(tasks, TASKS_AHEAD - running):
                    self._client.submit(function, task, pure=False).add_done_callback(finished.put)
                    running += 1
                if not running:
                    return
                future, running = self._next(finished), running - 1
                if future.cancelled():
                    raise ConnectionError(GONE)
                if not isinstance(future.exception(), KilledWorker):
                    yield future.result()
        except CtprepError:
            raise
        except Exception as error:  # Dask passes on whatever failed, here or on a worker
            raise StorageError(
                f"the cluster failed: {error}. Its workers need the same ctprep as this machine. "
                "Finished scans are kept, so run the same command to go on"
            ) from None

    def _next(self, finished: SimpleQueue[Future]) -> Future:
        had_workers = time.monotonic()
        while time.monotonic() - had_workers < NO_WORKER_SECONDS:
            try:
                return finished.get(timeout=min(5, NO_WORKER_SECONDS))
            except Empty:
                if self.threads():
                    had_workers = time.monotonic()
        raise ConnectionError(GONE)

    def close(self) -> None:
        self._client.close(timeout=CONNECT_SECONDS)
