"""Files that are written whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def write_atomically(path: str | os.PathLike[str], parts: Iterable[Any]) -> None:
    """Write the buffers in `parts` beside `path`, and then give the file that name."""
    partial = f"{path}.{os.urandom(4).hex()}{PARTIAL}"
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    try:
        with open(partial, "wb") as file:
            file.writelines(parts)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


def write_text(path: str | os.PathLike[str], text: str) -> None:
    write_atomically(path, [text.encode(errors="backslashreplace")])
