"""The few operations that a store needs from a disk or an object store."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from ctprep.errors import StorageError, StoreError
from ctprep.support.atomic import write_atomically
from ctprep.support.locks import locked

T = TypeVar("T")
R = TypeVar("R")


class Files(ABC):
    """Named byte strings below a root.

    Reading one that is absent raises FileNotFoundError. Other failures raise StorageError.
    """

    root: str
    is_remote = False

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def beside(self, suffix: str) -> str:
        """A local file's name, made from the store's."""
        return self.root.removesuffix(".zarr") + suffix

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def read_ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        """The bytes at each (offset, length); fewer where the file ends first."""

    @abstractmethod
    def write(self, name: str, parts: Iterable[Any], *, sync: bool = False) -> None:
        """Write the buffers in `parts`, so that a reader sees all of them or none.

        With `sync`, they also survive a power cut. An object store always promises that.
        """

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def delete_tree(self, name: str) -> None: ...

    @abstractmethod
    def children(self, name: str = "") -> list[str]: ...

    @abstractmethod
    def sizes(self, names: Sequence[str]) -> list[int | None]:
        """Each file's length, or None where it is absent."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[None]:
        """Keep other writers out, or raise StoreError if one is in."""

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map`, for a function that reads from here; concurrent where that hides latency."""
        return map(function, items)

    def busy(self) -> StoreError:
        return StoreError(f"another ctprep run is writing to {self.root}; wait for it to end")


class LocalFiles(Files):
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(os.path.expanduser(root))

    @contextmanager
    def _failing_to(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            if action == "read":
                raise FileNotFoundError(self.path(name)) from None
            raise StoreError(f"cannot {action} {self.path(name)}: {error.strerror}") from None
        except OSError as error:
            raise StorageError(f"cannot {action} {self.path(name)}: {error.strerror}") from None

    def read(self, name: str) -> bytes:
        with self._failing_to("read", name), open(self.path(name), "rb", buffering=0) as file:
            return file.readall()

    def read_ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        with self._failing_to("read", name), open(self.path(name), "rb") as file:
            for offset, length in ranges:
                file.seek(offset)
                yield file.read(length)

    def write(self, name: str, parts: Iterable[Any], *, sync: bool = False) -> None:
        with self._failing_to("write", name):
            write_atomically(self.path(name), parts, sync=sync)

    def delete(self, name: str) -> None:
        with self._failing_to("delete", name), suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(self.path(name))

    def delete_tree(self, name: str) -> None:
        with self._failing_to("delete", name), suppress(FileNotFoundError):
            shutil.rmtree(self.path(name))

    def children(self, name: str = "") -> list[str]:
        with self._failing_to("list", name), suppress(FileNotFoundError):
            return sorted(os.listdir(self.path(name)))
        return []

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return [self._size(name) for name in names]

    def _size(self, name: str) -> int | None:
        try:
            return os.stat(self.path(name)).st_size
        except FileNotFoundError:
            return None

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        with ExitStack() as held:
            with self._failing_to("write", name):
                held.enter_context(locked(self.path(name), self.busy()))
            yield
