"""What a worker is sent, and what it sends back."""

import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ctprep.errors import ScanError, StoreError
from ctprep.support.memory import keep_freed

T = TypeVar("T")
Work = Callable[[T, int], Any]  # takes an item, and the number of threads that it may use

TRACEBACK_VARIABLE = "CTPREP_TRACEBACK"
_RANDOM_ID = os.urandom(8)


class Attempt(NamedTuple):
    result: Any
    error: str | None
    traceback: str = ""  # apart from the error, which may be stored, because it holds paths

    def reported(self) -> tuple[Any, str | None]:
        """The result and the error. Prints the traceback, if the user asked for tracebacks."""
        if self.traceback and os.environ.get(TRACEBACK_VARIABLE, "") not in ("", "0"):
            print(self.traceback, file=sys.stderr)
        return self.result, self.error


def _this_process() -> tuple[bytes, int]:
    """The process id alone is not enough: a worker on another host can have the same one."""
    return _RANDOM_ID, os.getpid()


@dataclass(frozen=True)
class Task:
    """One opaque argument, which Dask does not search for tasks."""

    work: Work[Any]
    items: list[tuple[int, Any]]
    threads: int
    caller: tuple[bytes, int] = field(default_factory=_this_process)


def run_task(task: Task) -> dict[int, Attempt]:
    if _this_process() != task.caller:  # a Dask worker can be a thread of the user's own process
        keep_freed()
    return {position: try_item(task.work, item, task.threads) for position, item in task.items}


def try_item(work: Work[T], item: T, threads: int) -> Attempt:
    try:
        return Attempt(work(item, threads), None)
    except StoreError:
        raise  # it would fail every other item too
    except ScanError as error:
        return Attempt(None, str(error))
    except MemoryError:
        return Attempt(None, "it does not fit in memory; lower --jobs")
    except Exception as error:  # decoders raise anything on a damaged file
        cause = (
            f"unexpected {type(error).__name__}: {error}. A file is damaged, or ctprep has a bug; "
            f"set {TRACEBACK_VARIABLE}=1 to print the traceback"
        )
        return Attempt(None, cause, traceback.format_exc())
