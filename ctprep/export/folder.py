"""An output folder that knows which of its files ctprep wrote, and what from.

Workers write into a hidden folder. Each finished file is first entered in a journal, and then moved
to its place. So a killed run leaves no partial file among the others, and can be continued.
"""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from ctprep.errors import (
    CtprepError,
    DamagedScanError,
    Failure,
    ScanError,
    StorageError,
    StoreError,
)
from ctprep.export.summary import Summary
from ctprep.store.layout import digest
from ctprep.support.atomic import write_text
from ctprep.support.locks import locked
from ctprep.support.text import some_of
from ctprep.support.workers import Workers

SLICES_WORTH_WORKERS = 500


class Job(NamedTuple):
    """Files that appear together or not at all."""

    name: str  # as the summary lists it
    paths: list[str]  # below the folder, with forward slashes
    version: str  # a digest of everything that the files are made from
    slices: int
    write: Callable[[Path], None]  # writes `paths` below the folder that it is given


class Record(NamedTuple):
    """A line of the journal."""

    path: str
    name: str  # of its job
    kind: str  # the format of the run that wrote the file
    version: str
    size: int
    changed_ns: int
    crc: int


class OutputFolder:
    def __init__(self, path: Path, state: Path, kind: str, *, overwrite: bool) -> None:
        self.path, self._kind, self._overwrite = path, kind, overwrite
        self._journal, self._staging = state / "journal.jsonl", state / "unfinished"
        self.intact: dict[str, Record] = {}  # the files that are still as they were written
        self._edited: dict[str, Record] = {}
        for name, records in _read_journal(self._journal).items():
            if (path / name).is_file():
                found = (_matching(path / name, record) for record in reversed(records))
                if record := next(filter(None, found), None):
                    self.intact[name] = record
                else:
                    self._edited[name] = records[-1]
        self._write_journal()  # a kill may have cut its last line short

    def written(self) -> set[str]:
        """All the files that earlier runs wrote here, edited or not."""
        return {*self.intact, *self._edited}

    def is_current(self, job: Job) -> bool:
        return all(p in self.intact and self.intact[p].version == job.version for p in job.paths)

    def require_replaceable(self, paths: Iterable[str]) -> None:
        others = [p for p in paths if p not in self.intact and os.path.lexists(self.path / p)]
        if others and not self._overwrite:
            raise CtprepError(
                f"{self.path} holds files that are your own, or were changed after ctprep wrote "
                f"them: {some_of(sorted(others))}. Choose another --out, or pass --overwrite to "
                "replace them"
            )

    def remove(self, paths: Collection[str]) -> None:
        for name in paths:
            (self.path / name).unlink(missing_ok=True)
            self.intact.pop(name, None)
            self._edited.pop(name, None)
        folders = {folder for name in paths for folder in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # it is not empty
                (self.path / folder).rmdir()

    def run(self, jobs: Sequence[Job], workers: Workers, action: str, summary: Summary) -> None:
        """Write the files of the jobs that are not up to date, and list every job in `summary`."""
        waiting = [job for job in jobs if not self.is_current(job)]
        summary.unchanged += [job.name for job in jobs if self.is_current(job)]
        work = partial(_stage, self._staging, self._kind)
        weights, causes = [job.slices for job in waiting], {}
        for position, records, cause in workers.run(
            work, waiting, weights, action, "slices", SLICES_WORTH_WORKERS
        ):
            if cause is None:
                self._commit(records)
            else:
                causes[position] = cause
        summary.written += [job.name for i, job in enumerate(waiting) if i not in causes]
        summary.failures += [Failure(waiting[i].name, causes[i]) for i in sorted(causes)]

    def write_text(self, name: str, text: str) -> None:
        job = Job(name, [name], digest(text), 0, lambda folder: write_text(folder / name, text))
        if not self.is_current(job):
            self._commit(_stage(self._staging, self._kind, job, 1))

    def close(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        self._write_journal()

    def _commit(self, records: list[Record]) -> None:
        with open(self._journal, "a", encoding="utf-8") as journal:
            journal.write(_lines(records))
        _make_folders(self.path, [record.path for record in records])
        for record in records:
            os.replace(self._staging / record.path, self.path / record.path)
            self.intact[record.path] = record
            self._edited.pop(record.path, None)

    def _write_journal(self) -> None:
        write_text(self._journal, _lines([*self._edited.values(), *self.intact.values()]))


@contextmanager
def output_folder(
    out: str | os.PathLike[str], command: str, kind: str, *, overwrite: bool
) -> Iterator[OutputFolder]:
    """Each `command` has its own journal, so that it never takes the other's files for its own."""
    if "://" in os.fspath(out):
        raise CtprepError(
            f"--out must be a folder on this machine, not {out}; upload it afterwards"
        )
    path = Path(os.path.abspath(out))  # workers may have another working directory
    if path.exists() and not path.is_dir():
        raise CtprepError(f"{out} is a file; give a folder as --out")
    if any((folder / "zarr.json").exists() for folder in (path, *path.parents)):
        raise CtprepError(f"{out} is in a store; choose an --out outside it")
    state = path / f".ctprep-{command}"
    with locked(state / "writer.lock", CtprepError(f"another {command} is writing to {out}")):
        folder = OutputFolder(path, state, kind, overwrite=overwrite)
        try:
            yield folder
        finally:
            folder.close()


@contextmanager
def failing_alone() -> Iterator[None]:
    """Let a damaged or unsuitable scan fail without stopping the others."""
    try:
        yield
    except CtprepError as error:
        if isinstance(error, StoreError) and not isinstance(error, DamagedScanError):
            raise
        raise ScanError(str(error)) from None


def _stage(staging: Path, kind: str, job: Job, _threads: int) -> list[Record]:
    try:
        _make_folders(staging, job.paths)
        with failing_alone():
            job.write(staging)
        found = ((name, os.stat(staging / name), _crc(staging / name)) for name in job.paths)
        return [
            Record(name, job.name, kind, job.version, status.st_size, status.st_mtime_ns, crc)
            for name, status, crc in found
        ]
    except OSError as error:  # such as a full disk, which would fail every other job too
        raise StorageError(f"cannot write to {staging.parents[1]}: {error.strerror}") from None


def _make_folders(root: Path, paths: list[str]) -> None:
    for folder in {os.path.dirname(name) for name in paths}:
        (root / folder).mkdir(parents=True, exist_ok=True)


def _crc(path: Path) -> int:
    crc = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**18):
            crc = isal_zlib.crc32(block, crc)
    return crc


def _matching(path: Path, record: Record) -> Record | None:
    """The record, if it describes this file. A copied file has a new time, so its bytes decide."""
    status = path.stat()
    if status.st_size != record.size:
        return None
    is_same = status.st_mtime_ns == record.changed_ns or _crc(path) == record.crc
    return record._replace(changed_ns=status.st_mtime_ns) if is_same else None


def _lines(records: list[Record]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def _read_journal(journal: Path) -> dict[str, list[Record]]:
    """A file has two records if a run was killed while it replaced the file."""
    records = defaultdict(list)
    for line in journal.read_bytes().splitlines() if journal.exists() else []:
        with suppress(ValueError, TypeError):
            record = Record(*json.loads(line))
            if not Path(record.path).anchor and ".." not in Path(record.path).parts:
                records[record.path].append(record)
    return records
