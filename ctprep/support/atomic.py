"""Files that are written whole or not at all."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def write_atomically(
    path: str | os.PathLike[str],
    parts: Iterable[Any],
    *,
    sync: bool = False,
    mode: int | None = None,
) -> None:
    """Write the buffers in `parts` to a file beside `path`, and then rename it to `path`.

    With `sync`, the file also survives a power cut. `mode` gives its permissions, such as 0o600,
    from the moment that it is created.
    """
    partial = f"{path}.{os.urandom(4).hex()}{PARTIAL}"
    folder = os.path.dirname(path) or "."
    permissions = 0o666 if mode is None else mode
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    try:
        with open(partial, "xb", opener=lambda name, how: os.open(name, how, permissions)) as file:
            file.writelines(parts)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise
    if sync:
        _sync_folder(folder)


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    write_atomically(path, [text.encode(errors="backslashreplace")])
