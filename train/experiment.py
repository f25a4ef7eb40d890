"""A whole run: split the store, train each part, and report."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

import ctprep
from ctprep.support.progress import say
from train import run_folder
from train.hardware import on_first_process
from train.loop import final_answers, train_part
from train.outputs import write_scores
from train.plots import plot_curves
from train.run import CURVES, Run, split_record
from train.scores import NAMES, Answers
from train.settings import recipe
from train.split import Split, make_split
from train.step import make_accelerator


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
    seen = split_record(split, range(len(split.parts)))

    def note(message: str) -> None:
        if progress and accelerator.is_main_process:
            say(message)

    with ExitStack() as locks:
        run = on_first_process(
            lambda: (
                run_folder.claim_default(wanted, seen, locks)
                if out is None and not overwrite
                else run_folder.claim(wanted, seen, locks, overwrite=overwrite)
            )
        )
        for line in split.notes:
            note(line)
        if on_first_process(lambda: run.finished):
            note(f"{run.folder} is finished already.")
            return run
        answers = []
        for fold, member in enumerate(run.members()):
            part = split.parts[fold]
            note(
                f"{member.folder}: {len(part.train):,} scans train and {len(part.validation):,} "
                f"validate, on {accelerator.device.type}."
            )
            try:
                answers.append(_fit_member(member, split, fold, accelerator, compile, progress))
            except torch.OutOfMemoryError:
                raise ctprep.CtprepError(
                    "the GPU is out of memory; lower --batch or --size"
                ) from None
        if settings.folds:
            on_first_process(lambda: _report_folds(run, split, answers))
    return run


def _fit_member(
    run: Run,
    split: Split,
    fold: int,
    accelerator: Accelerator,
    compile: bool | None,
    progress: bool,
) -> Answers:
    on_first_process(
        lambda: run_folder.write_record(run, split_record(split, range(fold, fold + 1)))
    )
    history = train_part(run, split.parts[fold], accelerator, compile=compile, progress=progress)
    answers, epoch = final_answers(run, split.parts[fold], accelerator)

    def report() -> None:
        plot_curves(history, run.folder / CURVES)
        write_scores(
            run.folder,
            answers,
            split.patients,
            data=split.description if len(split.parts) == 1 else f"Fold {fold}",
            chose_checkpoint=True,
            epoch=epoch,
            last_epoch={name: score for name, score in history[-1].items() if name in NAMES},
        )

    on_first_process(report)
    return answers


def _report_folds(run: Run, split: Split, folds: list[Answers]) -> None:
    pooled = Answers(
        [scan for fold in folds for scan in fold.scans],
        run.classes,
        np.concatenate([fold.probabilities for fold in folds]),
        [rows for fold in folds for rows in fold.slices or []] or None,
    )
    write_scores(
        run.folder,
        pooled,
        split.patients,
        columns={"fold": [number for number, fold in enumerate(folds) for _ in fold.scans]},
        data=split.description,
        chose_checkpoint=True,
        folds=[fold.scores() for fold in folds],
    )
