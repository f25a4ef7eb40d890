"""Tasks in other processes of this machine."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any

import loky

IDLE_SECONDS = 300


def map_in_processes(
    function: Callable[[Any], Any], tasks: Iterator[Any], count: int
) -> Generator[Any]:
    """The results in any order. A worker's death raises BrokenExecutor, and any error stops all."""
    running: set[Future] = set()
    with _pool(count) as pool:
        while True:
            for task in islice(tasks, 2 * count - len(running)):
                wrapped = loky.wrap_non_picklable_objects(task, keep_wrapper=False)
                running.add(pool.submit(function, wrapped))
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield future.result()


def _pool(count: int) -> AbstractContextManager[Executor]:
    """Forking saves half a second of imports, but is safe only while there is no other thread."""
    is_alone = sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    return _forked(count) if is_alone else _spawned(count)


@contextmanager
def _forked(count: int) -> Iterator[Executor]:
    others, context = multiprocessing.active_children(), multiprocessing.get_context("fork")
    with ProcessPoolExecutor(count, context, _prepare_worker, (os.getpid(),)) as pool:
        try:
            yield pool
        except BaseException:
            for worker in {*multiprocessing.active_children()}.difference(others):
                worker.kill()
            raise


@contextmanager
def _spawned(count: int) -> Iterator[Executor]:
    """loky's workers need no `__main__` guard in the user's script, and wait for the next call."""
    pool = loky.get_reusable_executor(
        count,
        timeout=IDLE_SECONDS,
        initializer=_prepare_worker,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise


def _prepare_worker(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it: the next run may be writing by then."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # or collecting would copy every page that is shared with the parent
    parent = multiprocessing.parent_process()

    def watch() -> None:
        # On Windows, getppid never changes, but there loky gives a handle to wait on.
        if parent is not None and parent.sentinel is not None:
            parent.join()
        else:
            while os.getppid() == parent_pid:
                time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
