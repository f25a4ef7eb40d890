"""Tasks in other processes of this machine."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from itertools import islice
from multiprocessing import connection
from typing import Any

import loky

IDLE_SECONDS = 300

Function = Callable[[Any], Any]


def map_in_processes(function: Function, tasks: Iterator[Any], count: int) -> Generator[Any]:
    """The results in any order. A worker's death raises BrokenExecutor, and any error stops all."""
    if multiprocessing.current_process().daemon:  # a DataLoader's worker may start no process
        return (function(task) for task in tasks)
    wrapped = (loky.wrap_non_picklable_objects(task, keep_wrapper=False) for task in tasks)
    # Forking saves half a second of imports, but is safe only while there is no other thread.
    is_alone = sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    return (_forked if is_alone else _spawned)(function, wrapped, count)


def _forked(function: Function, tasks: Iterator[Any], count: int) -> Generator[Any]:
    """A pipe each: an executor's shared one hangs if a worker is killed while it answers."""
    first, workers = list(islice(tasks, count)), {}
    try:
        # Ctrl-C waits until every worker is known here, and ignores it.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for _ in first:
                pipe, far_end = multiprocessing.Pipe()
                worker = multiprocessing.get_context("fork").Process(
                    target=_serve, args=(function, far_end, os.getpid()), daemon=True
                )
                with far_end:
                    worker.start()
                workers[pipe] = worker
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        for pipe in workers:
            _through_pipe(pipe.send, first.pop(0))
        busy = list(workers)
        while busy:
            pipe = busy.pop(busy.index(connection.wait(busy)[0]))  # type: ignore[arg-type]
            result, error = _through_pipe(pipe.recv)
            if error is not None:
                raise error
            for task in islice(tasks, 1):
                _through_pipe(pipe.send, task)
                busy.append(pipe)
            yield result
    finally:
        for worker in workers.values():
            worker.kill()
        for pipe, worker in workers.items():
            worker.join()
            pipe.close()


def _through_pipe(method: Callable[..., Any], *values: Any) -> Any:
    try:
        return method(*values)
    except (EOFError, OSError):
        raise futures.BrokenExecutor from None


def _serve(function: Function, pipe: "connection.Connection", parent_pid: int) -> None:
    _prepare_worker(parent_pid)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the caller's handler is not meant for us
    try:
        while True:
            pipe.send((function(pipe.recv()), None))
    except Exception as error:
        pipe.send((None, error))


def _spawned(function: Function, tasks: Iterator[Any], count: int) -> Generator[Any]:
    """loky's workers need no `__main__` guard in the user's script, and wait for the next call."""
    pool = loky.get_reusable_executor(
        count,
        timeout=IDLE_SECONDS,
        initializer=_prepare_worker,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    running: set[futures.Future] = set()
    try:
        while True:
            running |= {pool.submit(function, t) for t in islice(tasks, 2 * count - len(running))}
            if not running:
                return
            done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
            for future in sorted(done, key=lambda future: future.exception() is not None):
                yield future.result()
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
