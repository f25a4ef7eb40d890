"""Work done ahead on threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def read_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R]:
    """`map`, with `threads` results being prepared while the caller uses the last."""
    pool, caller = ThreadPoolExecutor(threads), threading.get_ident()
    try:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector may close this from one of the pool's own threads.
        pool.shutdown(wait=threading.get_ident() == caller, cancel_futures=True)
