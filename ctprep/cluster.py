"""A Dask cluster as joblib's backend."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from distributed import Client, KilledWorker
from joblib import Parallel
from joblib._dask import DaskDistributedBackend

from ctprep.errors import CtprepError, StorageError

CONNECT_SECONDS = 15
# A batch queue can take this long to start workers, or to replace them.
NO_WORKER_SECONDS = 3600
# Enough for workers that join during the run.
TASKS_AHEAD = 2048


class Backend(DaskDistributedBackend):
    """joblib's own never reports a task that Dask gave up on, and so waits for ever."""

    def effective_n_jobs(self, n_jobs: int) -> int:
        return 2  # at 1, joblib would do the work in this process

    async def _collect(self) -> None:
        watch = asyncio.ensure_future(self._give_up_without_workers())
        while self._continue:
            async for future, result in self.waiting_futures:
                self._results.pop(future).set_result(None)
                if future.status == "error":
                    result = [] if isinstance(result[1], KilledWorker) else _lost(result[1])
                elif future.status != "finished":
                    result = _lost("its scheduler or all its workers went away")
                self._callbacks.pop(future)(result)
            await asyncio.sleep(0.01)
        watch.cancel()

    async def _give_up_without_workers(self) -> None:
        staffed = time.monotonic()
        while time.monotonic() - staffed < NO_WORKER_SECONDS:
            await asyncio.sleep(min(5, NO_WORKER_SECONDS))
            with suppress(OSError, AttributeError):  # a lost scheduler cancels the tasks itself
                if await self.client.scheduler.ncores():
                    staffed = time.monotonic()
        await self.client.cancel(list(self._results), asynchronous=True)

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, StorageError):
            raise out
        return super().retrieve_result_callback(out)


def _lost(cause: object) -> StorageError:
    return StorageError(
        f"the cluster failed: {cause}. Its workers need the same ctprep as this machine; finished "
        "scans are kept, so run the same command to go on"
    )


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CtprepError(f"no Dask scheduler answers at {address}: {error}") from None

    def threads(self) -> int:
        return sum(self._client.nthreads().values())

    def parallel(self, **options: Any) -> Parallel:
        return Parallel(2, Backend(client=self._client), pre_dispatch=TASKS_AHEAD, **options)

    def close(self) -> None:
        self._client.close(timeout=CONNECT_SECONDS)
