"""Choosing where a run goes. An earlier run is resumed or left alone, unless told otherwise."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ctprep import CtprepError
from ctprep.params import differences
from ctprep.support.atomic import PARTIAL
from train.checkpoints import BEST_AUC, BEST_F1, LAST, checkpoint_path
from train.files import write_json
from train.run import OUTPUTS, SETTINGS, SPLIT, Run

LOCK = "run.lock"


def claim(run: Run, seen: list[dict[str, Any]], locks: ExitStack, *, overwrite: bool) -> Run:
    """Make `run.folder` this run's, keeping what an unfinished twin has left there."""
    folder = run.folder
    if folder.exists() and not (folder / SETTINGS).exists():
        if not folder.is_dir() or any(
            p.name != LOCK and p.suffix != PARTIAL for p in folder.iterdir()
        ):
            raise CtprepError(f"{folder} is not empty and is not a run; choose another --out")
    elif folder.exists():
        Run.open(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        locks.enter_context(FileLock(folder / LOCK, timeout=0))
    except Timeout:
        raise CtprepError(f"another process is training in {folder}") from None
    if (folder / SETTINGS).exists():
        earlier = Run.open(folder)
        if overwrite or not _has_weights(earlier):
            _clear(earlier)
        elif difference := _difference(earlier, run, seen):
            raise CtprepError(
                f"{folder} holds another run: {difference}. Choose another --out, or pass "
                "--overwrite to replace it"
            )
        else:
            return run
    write_record(run, seen)
    return run


def claim_default(run: Run, seen: list[dict[str, Any]], locks: ExitStack) -> Run:
    """An unfinished twin among runs/NAME, runs/NAME-2 and so on, or the first free name."""
    for number in count(1):
        name = run.folder.name if number == 1 else f"{run.folder.name}-{number}"
        candidate = replace(run, folder=run.folder.with_name(name))
        if not candidate.folder.exists():
            break
        if not candidate.finished:
            with suppress(CtprepError):
                return claim(candidate, seen, locks, overwrite=False)
    return claim(candidate, seen, locks, overwrite=False)


def write_record(run: Run, seen: list[dict[str, Any]]) -> None:
    write_json(run.folder / SETTINGS, run.record())
    write_json(run.folder / SPLIT, seen)


def _has_weights(run: Run) -> bool:
    return run.finished or any(any(m.folder.glob("*.safetensors")) for m in run.members())


def _difference(earlier: Run, run: Run, seen: list[dict[str, Any]]) -> str:
    data = "" if earlier.seen == seen else "its scans or labels are not those of this store"
    return (
        differences(earlier.settings, run.settings)
        or differences(earlier.params, run.params)
        or data
    )


def _clear(run: Run) -> None:
    """Delete what a run wrote, and nothing else."""
    for member in [run, *run.members()]:
        weights = [checkpoint_path(member.folder, name) for name in (LAST, BEST_AUC, BEST_F1)]
        for path in [*(member.folder / name for name in OUTPUTS), *weights]:
            path.unlink(missing_ok=True)
        if member.folder != run.folder:
            _remove_fold(member.folder)


def _remove_fold(folder: Path) -> None:
    for name in (SPLIT, SETTINGS):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
