"""The device, and the processes that torchrun may have started."""

import atexit
import gc
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TypeVar

import torch

from ctprep import CtprepError

T = TypeVar("T")


def pick_device(name: str = "auto") -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, found in present.items() if found)
    if not present.get(name):
        raise CtprepError(f"PyTorch finds no {name} device here; use --device auto")
    return torch.device(name)


def missing_for_compiling(device: torch.device) -> str | None:
    """What torch.compile needs and this machine lacks."""
    if device.type == "cuda":
        if find_spec("triton") is None:
            return "the triton package"
        if torch.cuda.get_device_capability(device) < (7, 0):
            return "a GPU of compute capability 7.0 or more"
    variable, names = ("CC", "gcc clang cl") if device.type == "cuda" else ("CXX", "g++ clang++ cl")
    if variable not in os.environ and not any(map(shutil.which, names.split())):
        return f"a compiler such as {names.split()[0]}"
    return None


@contextmanager
def exact_float32() -> Iterator[None]:
    """cuDNN rounds to TF32 by default, which lets the batch move a probability."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        yield


def is_first_process() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def _is_in_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


@contextmanager
def leaving_group_at_exit() -> Iterator[None]:
    """Gloo's threads abort the process if they free a tensor while Python is shutting down.

    After an error the group is left as it is, since closing it could wait for the other processes.
    """
    atexit.unregister(_leave_group)
    yield
    atexit.register(_leave_group)


def _leave_group() -> None:
    if _is_in_group():
        gc.collect()  # the wrapped model holds the group, whose threads end only when it is freed
        torch.distributed.destroy_process_group()


def on_first_process(function: Callable[[], T]) -> T:
    """Run `function` once, and give every process its result or its error."""
    if not _is_in_group():
        return function()
    outcome: list = [None]
    if is_first_process():
        try:
            outcome = [function()]
        except CtprepError as error:
            outcome = [error]
    torch.distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], CtprepError):
        raise outcome[0]
    return outcome[0]
