"""Reusing memory, since faulting in fresh pages can cost as much as the work done on them."""

import ctypes
import sys
import threading
from contextlib import suppress

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
_kept = 0


def keep_freed(size: int = 2**25) -> None:
    """Have glibc keep up to `size` freed bytes for reuse; by default, the masks of a few blocks.

    It holds for the whole process, so only commands and workers call it, never the library.
    """
    global _kept
    if size > _kept and sys.platform == "linux":
        _kept = size
        with suppress(AttributeError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_TRIM_THRESHOLD, size)
            # The threshold cannot be set above 32 MiB; past that, mapping must be switched off.
            mallopt(*((M_MMAP_MAX, 0) if size > 2**26 else (M_MMAP_THRESHOLD, size // 2)))


class SpareBlock(threading.local):
    """The last scan's memory, for the next."""

    _block: np.ndarray | None = None

    def take(self, size: int) -> np.ndarray:
        if self._block is not None and self._block.size >= size:
            block, self._block = self._block, None
            return block
        self._block = None
        return np.empty(size, np.uint8)

    def give(self, block: np.ndarray | None) -> None:
        self._block = block


spare_block = SpareBlock()
