"""A folder that may hold the user's own files. A command replaces or removes only what it wrote."""

import hashlib
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ctprep import CtprepError
from ctprep.support.atomic import write_atomically, write_text
from train.runs.files import RESULTS, SETTINGS, SPLIT

WRITTEN = ".ctprep-written.json"  # the checksum of each file that the commands wrote here


class OutputFolder:
    """`names` are the files that will surely be written, so that a refusal precedes the work."""

    def __init__(
        self, path: str | os.PathLike[str], names: Collection[str], *, overwrite: bool
    ) -> None:
        self.path, self._overwrite = Path(path), overwrite
        is_run = (self.path / SETTINGS).exists() and (self.path / SPLIT).exists()
        if is_run and any(name in RESULTS for name in names):
            raise CtprepError(
                f"{path} is a run, and its results would be replaced; choose another --out"
            )
        self.path.mkdir(parents=True, exist_ok=True)
        for name in names:
            self._require_replaceable(name)

    def write(self, name: str, content: bytes | str) -> None:
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        self._require_replaceable(name)
        write_atomically(self.path / name, [data])
        write_text(self.path / WRITTEN, json.dumps(self._written() | {name: _checksum(data)}))

    def remove(self, name: str) -> None:
        """Delete an earlier command's file, if it is there and unchanged."""
        if self._is_ours(name):
            (self.path / name).unlink()

    def _require_replaceable(self, name: str) -> None:
        if (self.path / name).exists() and not self._overwrite and not self._is_ours(name):
            raise CtprepError(
                f"{self.path / name} exists, and may be your own file or hold your edits. Choose "
                "another --out, or pass --overwrite to replace it"
            )

    def _is_ours(self, name: str) -> bool:
        file, written = self.path / name, self._written().get(name)
        return written is not None and file.is_file() and _checksum(file.read_bytes()) == written

    def _written(self) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError, TypeError):
            return dict(json.loads((self.path / WRITTEN).read_bytes()))
        return {}


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
