"""A whole run: split the store, train each fold, and report."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ctprep
from ctprep.support.atomic import write_atomically
from ctprep.support.progress import say
from train.data.split import Split, make_split
from train.engine.hardware import leaving_group_at_exit, missing_for_compiling, on_first_process
from train.engine.loop import History, predict_with_best, train_fold
from train.engine.step import make_accelerator
from train.engine.tracking import require_trackers
from train.models.backbone import architecture_of
from train.models.custom import Factory, import_factory, name_of
from train.models.fingerprint import fingerprint_of
from train.models.settings import CUSTOM, settings_for
from train.runs import destination
from train.runs.files import CURVES
from train.runs.record import Run, split_record
from train.runs.results import score_files
from train.runs.training_data import remember
from train.scoring.plots import plot_curves
from train.scoring.scores import SCORE_TITLES, LabelledPredictions


def fit(
    model: str | Factory,
    store: str | os.PathLike[str] = "data.zarr",
    out: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    full_precision: bool = False,
    compile: bool | None = None,
    overwrite: bool = False,
    progress: bool = False,
    log: str | Sequence[str] = (),
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
    **changes: Any,
) -> Run:
    """Train "e2d", "ctnet", "baseline" or the network that `model(channels, outputs)` builds.

    `changes` alter its `Settings`. `on_epoch` gets each epoch's row of history.csv, with `fold`
    where there are folds.
    """
    factory = None
    if not isinstance(model, str) or ":" in model:
        if unused := sorted(changes.keys() & {"backbone", "weights", "drop_path", "head"}):
            raise ctprep.CtprepError(f"{unused[0]} has no effect on your own network; leave it out")
        factory = import_factory(model)
        model, changes = CUSTOM, changes | {"backbone": name_of(factory)}
    trackers = [log] if isinstance(log, str) else log
    require_trackers(trackers)
    opened = ctprep.open(store)
    settings = settings_for(model, opened.params, changes)
    split = make_split(opened, settings)
    settings = replace(settings, target=split.classes.targets)
    accelerator = make_accelerator(device, full_precision=full_precision, built_in=factory is None)
    if compile and (missing := missing_for_compiling(accelerator.device)):
        raise ctprep.CtprepError(f"--compile needs {missing}; pass --no-compile")
    wanted = Run(Path(out or f"runs/{model}"), settings, opened.params, split.classes, opened.path)
    if factory:
        outputs = len(split.classes.outputs)
        wanted = replace(wanted, network=fingerprint_of(settings, outputs, factory))
    seen = split_record(split, range(len(split.folds)))

    def note(message: str) -> None:
        if progress and accelerator.is_main_process:
            say(message)

    with leaving_group_at_exit(), ExitStack() as locks:
        claim = destination.claim if out or overwrite else destination.claim_numbered
        run = on_first_process(lambda: claim(wanted, seen, locks, overwrite))
        run = replace(run, factory=factory)  # afterwards, as it may not pickle
        for line in split.notes:
            note(line)
        if on_first_process(lambda: run.finished):
            note(f"{run.folder} is finished already.")
            return run
        architecture = on_first_process(lambda: run.architecture or architecture_of(settings))
        run = replace(run, architecture=architecture)
        on_first_process(lambda: destination.write_record(run, seen))

        def fit_fold(number: int, fold_run: Run) -> LabelledPredictions:
            fold = split.folds[number]
            note(
                f"{fold_run.folder}: {len(fold.train):,} scans train and "
                f"{len(fold.validation):,} validate, on {accelerator.device.type}."
            )
            if settings.folds:
                rows = split_record(split, [number])
                on_first_process(lambda: destination.write_record(fold_run, rows))

            def after_epoch(row: dict[str, Any]) -> None:
                if on_epoch is not None:
                    on_epoch(row | {"fold": number} if settings.folds else row)

            history = train_fold(
                fold_run,
                fold,
                accelerator,
                compile=compile,
                progress=progress,
                log=trackers,
                on_epoch=after_epoch,
            )
            predictions, epoch = predict_with_best(fold_run, fold, accelerator)
            if not settings.folds:
                on_first_process(lambda: remember(run, opened))
            title = f"Fold {number}" if settings.folds else split.description
            on_first_process(lambda: _report(fold_run, split, predictions, history, title, epoch))
            return predictions

        try:
            folds = [fit_fold(number, each) for number, each in enumerate(run.folds())]
        except torch.OutOfMemoryError:
            raise ctprep.CtprepError("the GPU is out of memory; lower --batch or --size") from None
        if settings.folds:
            on_first_process(lambda: remember(run, opened))
            on_first_process(lambda: _report_folds(run, split, folds))
    return run


def _report(
    run: Run,
    split: Split,
    predictions: LabelledPredictions,
    history: History,
    title: str,
    epoch: int,
) -> None:
    files = score_files(
        predictions,
        split.patients,
        data=title,
        chose_checkpoint=True,
        epoch=epoch,
        last_epoch={name: score for name, score in history[-1].items() if name in SCORE_TITLES},
    )
    _write(run, {CURVES: plot_curves(history)} | files)


def _report_folds(run: Run, split: Split, folds: list[LabelledPredictions]) -> None:
    scans = [scan for fold in folds for scan in fold.scans]
    truth = np.concatenate([fold.truth for fold in folds])
    rows = [rows for fold in folds for rows in fold.rows]
    pooled = replace(folds[0], scans=scans, truth=truth, rows=rows)
    files = score_files(
        pooled,
        split.patients,
        fold_of={scan.id: number for number, fold in enumerate(folds) for scan in fold.scans},
        data=split.description,
        chose_checkpoint=True,
        folds=[fold.scores() for fold in folds],
    )
    _write(run, files)


def _write(run: Run, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        write_atomically(run.folder / name, [data], sync=True)
