"""A whole run: split the store, train each fold, and report."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

import ctprep
from ctprep.support.progress import say
from train.data.split import Split, make_split
from train.engine.hardware import on_first_process
from train.engine.loop import predict_with_best, train_fold
from train.engine.step import make_accelerator
from train.models.settings import recipe
from train.runs import destination
from train.runs.files import CURVES
from train.runs.outputs import write_scores
from train.runs.record import Run, split_record
from train.scoring.plots import plot_curves
from train.scoring.scores import SCORE_TITLES, LabelledPredictions


def fit(
    model: str,
    store: str | os.PathLike[str] = "data.zarr",
    out: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    full_precision: bool = False,
    compile: bool | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **changes: Any,
) -> Run:
    """Train "e2d", "ctnet" or "baseline", as its command does. `changes` alter its `Settings`."""
    settings = replace(recipe(model), **changes)
    opened = ctprep.open(store)
    split = make_split(opened, settings)
    accelerator = make_accelerator(device, full_precision=full_precision)
    wanted = Run(Path(out or f"runs/{model}"), settings, opened.params, split.classes, opened.path)
    seen = split_record(split, range(len(split.folds)))

    def note(message: str) -> None:
        if progress and accelerator.is_main_process:
            say(message)

    with ExitStack() as locks:
        claim = destination.claim if out or overwrite else destination.claim_numbered
        run = on_first_process(lambda: claim(wanted, seen, locks, overwrite))
        for line in split.notes:
            note(line)
        if on_first_process(lambda: run.finished):
            note(f"{run.folder} is finished already.")
            return run
        folds = []
        for number, (fold_run, fold) in enumerate(zip(run.folds(), split.folds, strict=True)):
            note(
                f"{fold_run.folder}: {len(fold.train):,} scans train and {len(fold.validation):,} "
                f"validate, on {accelerator.device.type}."
            )
            try:
                folds.append(_fit_fold(fold_run, split, number, accelerator, compile, progress))
            except torch.OutOfMemoryError:
                raise ctprep.CtprepError(
                    "the GPU is out of memory; lower --batch or --size"
                ) from None
        if settings.folds:
            on_first_process(lambda: _report_folds(run, split, folds))
    return run


def _fit_fold(
    run: Run,
    split: Split,
    fold: int,
    accelerator: Accelerator,
    compile: bool | None,
    progress: bool,
) -> LabelledPredictions:
    on_first_process(lambda: destination.write_record(run, split_record(split, [fold])))
    history = train_fold(run, split.folds[fold], accelerator, compile=compile, progress=progress)
    predictions, epoch = predict_with_best(run, split.folds[fold], accelerator)

    def report() -> None:
        plot_curves(history, run.folder / CURVES)
        write_scores(
            run.folder,
            predictions,
            split.patients,
            data=split.description if len(split.folds) == 1 else f"Fold {fold}",
            chose_checkpoint=True,
            epoch=epoch,
            last_epoch={name: score for name, score in history[-1].items() if name in SCORE_TITLES},
        )

    on_first_process(report)
    return predictions


def _report_folds(run: Run, split: Split, folds: list[LabelledPredictions]) -> None:
    scans = [scan for fold in folds for scan in fold.scans]
    pooled = replace(folds[0], scans=scans, rows=[rows for fold in folds for rows in fold.rows])
    write_scores(
        run.folder,
        pooled,
        split.patients,
        fold_of={scan.id: number for number, fold in enumerate(folds) for scan in fold.scans},
        data=split.description,
        chose_checkpoint=True,
        folds=[fold.scores() for fold in folds],
    )
