"""Each epoch's scores, sent to accelerate's trackers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from accelerate.tracking import TensorBoardTracker, WandBTracker

from ctprep import CtprepError
from train.engine.hardware import is_first_process
from train.models.settings import TRACKERS
from train.runs.files import EVENTS, TENSORBOARD
from train.runs.record import Run


def require_trackers(names: Sequence[str]) -> None:
    for name in names:
        if name not in TRACKERS:
            raise CtprepError(f"--log takes {' or '.join(TRACKERS)}: {name!r}")
        if find_spec(name) is None:
            raise CtprepError(f"--log {name} needs that package; run: pip install {name}")


@contextmanager
def tracking(
    names: Sequence[str], run: Run, history: Sequence[dict[str, Any]]
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Gives a function that logs a row. A resumed run first logs its `history` again."""
    trackers: list[Any] = []

    def log(row: dict[str, Any]) -> None:
        values = {name: v for name, v in row.items() if v is not None and name != "epoch"}
        for tracker in trackers:
            tracker.log(values, step=row["epoch"])

    if "tensorboard" in names and is_first_process():
        for earlier in run.folder.glob(EVENTS):
            earlier.unlink()
        trackers.append(TensorBoardTracker(TENSORBOARD, run.folder))
    if "wandb" in names and is_first_process():
        options = {"name": str(run.folder), "dir": run.folder, "config": asdict(run.settings)}
        trackers.append(WandBTracker("ctprep", **options))
    with ExitStack() as started:
        for tracker in trackers:
            tracker.start()
            started.callback(tracker.finish)
        for row in history:
            log(row)
        yield log
