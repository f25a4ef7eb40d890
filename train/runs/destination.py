"""Choosing where a run goes. An earlier run is resumed or left alone, unless it is overwritten."""

import json
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count
from typing import Any

from ctprep import CtprepError
from ctprep.support.atomic import PARTIAL, write_atomically
from ctprep.support.locks import locked
from ctprep.support.text import differences
from train.models.fingerprint import trains_alike
from train.runs.checkpoints import checkpoint_path
from train.runs.files import CHECKPOINTS, EVENTS, RESULTS, SETTINGS, SPLIT
from train.runs.record import Run

LOCK = "run.lock"


def claim(run: Run, seen: list[dict[str, Any]], locks: ExitStack, overwrite: bool) -> Run:
    """Make `run.folder` this run's, keeping what an earlier start of it has left there."""
    folder = run.folder
    if folder.exists() and not (folder / SETTINGS).exists():
        if not folder.is_dir() or any(
            p.name != LOCK and p.suffix != PARTIAL for p in folder.iterdir()
        ):
            raise CtprepError(f"{folder} is not empty and is not a run; choose another --out")
    elif folder.exists():
        Run.open(folder)
    locks.enter_context(
        locked(folder / LOCK, CtprepError(f"another process is training in {folder}"))
    )
    if (folder / SETTINGS).exists():
        earlier = Run.open(folder)
        started = any(any(fold.folder.glob("*.safetensors")) for fold in earlier.folds())
        if overwrite or not (started or earlier.finished):
            _clear(earlier)
        elif difference := _difference(earlier, run, seen):
            raise CtprepError(
                f"{folder} holds another run: {difference}. Choose another --out, or pass "
                "--overwrite to replace it"
            )
        else:
            return replace(run, architecture=earlier.architecture)
    write_record(run, seen)
    return run


def claim_numbered(run: Run, seen: list[dict[str, Any]], locks: ExitStack, overwrite: bool) -> Run:
    """Among runs/NAME, runs/NAME-2 and so on: this run if unfinished, or the first free name."""
    for number in count(1):
        name = run.folder.name if number == 1 else f"{run.folder.name}-{number}"
        candidate = replace(run, folder=run.folder.with_name(name))
        if not candidate.folder.exists():
            break
        if not candidate.finished:
            with suppress(CtprepError):
                return claim(candidate, seen, locks, overwrite)
    return claim(candidate, seen, locks, overwrite)


def write_record(run: Run, seen: list[dict[str, Any]]) -> None:
    for name, value in ((SETTINGS, run.record()), (SPLIT, seen)):
        write_atomically(run.folder / name, [json.dumps(value, indent=1).encode()], sync=True)


def _difference(earlier: Run, run: Run, seen: list[dict[str, Any]]) -> str:
    # Patient keys are left out, as a newer ctprep may spell the same patient's key differently.
    before, now = (
        [[row.get(key) for key in ("scan", "content", "label", "role", "fold")] for row in rows]
        for rows in (earlier.split_rows, seen)
    )
    data = "" if before == now else "its scans or labels are not those of this store"
    same_network = not (earlier.network and run.network) or trains_alike(
        earlier.network, run.network
    )
    return (
        differences(earlier.settings, run.settings)
        or differences(earlier.params, run.params)
        or data
        or ("" if same_network else "the network has changed since it was started")
    )


def _clear(run: Run) -> None:
    """Delete what a run wrote, and nothing else."""
    for fold in [run, *run.folds()]:
        weights = [checkpoint_path(fold.folder, name) for name in CHECKPOINTS]
        records = () if fold.folder == run.folder else (SPLIT, SETTINGS)
        for path in [
            *(fold.folder / name for name in (*RESULTS, *records)),
            *weights,
            *fold.folder.glob(EVENTS),
        ]:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it still holds the run's record, or the user's files
            fold.folder.rmdir()
