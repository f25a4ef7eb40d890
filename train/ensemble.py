"""Trained runs, loaded to predict together."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ctprep import CtprepError, DamagedScanError, Params, Scan, Store
from ctprep.support.prefetch import read_ahead
from ctprep.support.text import differences
from ctprep.support.vocabulary import VAL, split_named
from train.data.classes import Classes
from train.data.datasets import CroppedScan, ModelInput
from train.engine.hardware import exact_float32, pick_device
from train.engine.inference import scan_probabilities, with_batch_norm_folded
from train.models.custom import Factory, import_factory, name_of
from train.models.fingerprint import fingerprint_of, predicts_alike
from train.models.model import Model
from train.models.settings import CUSTOM
from train.runs.files import BEST_AUC, BEST_F1
from train.runs.record import Run
from train.scoring.metrics import THRESHOLD

Runs = str | os.PathLike[str] | Run | Sequence[str | os.PathLike[str] | Run]
Inputs = dict[ModelInput, torch.Tensor]


class Member(NamedTuple):
    model: Model
    input: ModelInput
    weight: float
    folder: Path
    order: list[int]  # of its outputs, as the ensemble's


class ScanResult(NamedTuple):
    id: str
    flags: Mapping[str, str]
    rows: np.ndarray | CtprepError  # (slices, outputs) if the ensemble is `per_slice`, else one row


def open_runs(runs: Runs, model: str | Factory | None = None) -> list[Run]:
    """`model` builds the network of the runs that were trained with one of the user's own."""
    given = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
    opened = [run if isinstance(run, Run) else Run.open(run) for run in given]
    if not opened:
        raise CtprepError("name at least one run")
    for run in opened:
        if not run.finished:
            raise CtprepError(f"{run.folder} is unfinished; run its training command again")
    if model is None:
        return opened
    if not any(run.settings.model == CUSTOM for run in opened):
        raise CtprepError("--model is only for runs of train.custom; leave it out")
    if len(names := {run.settings.backbone for run in opened if run.settings.model == CUSTOM}) > 1:
        raise CtprepError(
            f"--model builds one network, and these runs have several: {', '.join(sorted(names))}. "
            "Name one run at a time, or in Python pass the runs that train.fit returned"
        )
    factory = import_factory(model)
    return [_built_by(factory, run) if run.settings.model == CUSTOM else run for run in opened]


def _built_by(factory: Factory, run: Run) -> Run:
    """Another network may take a run's weights without an error, and compute other things."""
    outputs = len(run.classes.outputs)
    if run.network and not predicts_alike(
        run.network, fingerprint_of(run.settings, outputs, factory)
    ):
        raise CtprepError(
            f"{name_of(factory)} does not build the network that {run.folder} was trained with. "
            f"Pass {run.settings.backbone} as it was then, or train again"
        )
    return replace(run, factory=factory)


def checkpoints_of(run: Run, chosen: Sequence[str]) -> list[tuple[Run, str]]:
    """The folds and checkpoints whose mean is the run's prediction."""
    names = chosen or ([BEST_AUC, BEST_F1] if run.settings.folds else [BEST_AUC])
    return list(product(run.folds(), names))


def require_same_cropping(run: Run, params: Params, name: str) -> None:
    if difference := differences(params, run.params):
        raise CtprepError(
            f"{name} was cropped differently from the scans that trained {run.folder}: "
            f"{difference}. Crop with the run's parameters, or give the raw scans as --source"
        )


def _unordered(classes: Classes) -> Classes:
    return replace(classes, targets=tuple(sorted(classes.targets)))


def _outcome(run: Run) -> str:
    return f"{', '.join(run.classes.targets)} ({', '.join(run.classes.names)})"


class Ensemble:
    """The mean of some runs. Each run counts alike, however many checkpoints it brings.

    A run with folds brings each fold's best-by-AUC and best-by-F1 checkpoints, as in the paper; a
    single run its best by AUC. `checkpoints` chooses others.
    """

    def __init__(
        self,
        runs: Runs,
        *,
        checkpoints: Sequence[str] = (),
        device: str = "auto",
        model: str | Factory | None = None,
    ) -> None:
        self.runs, self.device = open_runs(runs, model), pick_device(device)
        self.classes = self.runs[0].classes
        # Runs whose scans were cropped alike share one pass over the scans.
        self.members: dict[Params, list[Member]] = defaultdict(list)
        for run in self.runs:
            if _unordered(run.classes) != _unordered(self.classes):
                raise CtprepError(
                    f"{run.folder} predicts {_outcome(run)}, and {self.runs[0].folder} predicts "
                    f"{_outcome(self.runs[0])}, so they cannot be averaged"
                )
            parts = checkpoints_of(run, checkpoints)
            weight = 1 / (len(self.runs) * len(parts))
            order = [run.classes.outputs.index(name) for name in self.classes.outputs]
            with exact_float32():
                for fold, name in parts:
                    network = with_batch_norm_folded(fold.load_model(name, self.device))
                    member = Member(network, run.input, weight, fold.folder, order)
                    self.members[run.params].append(member)

    @cached_property
    def per_slice(self) -> bool:
        """Whether all members score the same slices, so that those can be averaged too."""
        members, *others = self.members.values()
        same_slices = not others and len({member.input[:3] for member in members}) == 1
        return same_slices and all(member.model.per_slice for member in members)

    def threshold(self, chosen: float | None) -> float:
        if chosen is None:
            return THRESHOLD
        if len(self.classes.names) > 2:
            raise CtprepError(
                f"--threshold needs a model of two classes, and {self.runs[0].folder} has "
                f"{len(self.classes.names)}. Leave it out: the most probable class is chosen"
            )
        if not 0 <= chosen <= 1:
            raise CtprepError(f"--threshold must be from 0 to 1: {chosen}")
        return chosen

    def scans_in(self, store: Store, split: str | None) -> list[Scan]:
        """The scans of a split, or all of them, from a store that was cropped as the runs' were."""
        for run in self.runs:
            require_same_cropping(run, store.params, store.path)
        wanted = split and (split_named(split) or split)
        scans = [scan for scan in store if wanted in (None, "all", scan.split)]
        if not scans and wanted == VAL:
            scans = self._held_out(store)
        if not scans:
            present = sorted({scan.split for scan in store if scan.split})
            raise CtprepError(
                f"{store.path} has no scans in the split {split!r}; use --split "
                f"{' or '.join([*present, 'all'])}"
            )
        return scans

    def _held_out(self, store: Store) -> list[Scan]:
        """The scans that validated the runs, for a store that has no validation split."""
        if folded := [run.folder for run in self.runs if run.settings.folds]:
            raise CtprepError(
                f"{store.path} has no val split, and each patient trained some fold of "
                f"{folded[0]}. Its metrics.json has the out-of-fold scores; or name one fold, such "
                f"as {folded[0] / 'fold-0'}"
            )
        each = [
            {row["content"] for row in run.split_rows if row["role"] == "validation"}
            for run in self.runs
        ]
        held_out = each[0]
        if any(other != held_out for other in each):
            raise CtprepError(
                f"{store.path} has no val split, and these runs held out different patients. Name "
                "one run at a time, or give the store a val split in a table's `split` column"
            )
        return [scan for scan in store if scan.entry.content in held_out]

    def probabilities(self, scans: Iterable[CroppedScan], params: Params) -> Iterator[ScanResult]:
        """For each scan, the weighted sum over the members that were trained with `params`.

        Another thread advances `scans` and reads them meanwhile.
        """
        members, remaining = self.members[params], iter(scans)

        def prepare(_: object) -> tuple[str, Mapping[str, str], Inputs | CtprepError] | None:
            if (scan := next(remaining, None)) is None:
                return None
            try:
                return scan.id, scan.flags, {i: i.read(scan) for i in {m.input for m in members}}
            except DamagedScanError as error:
                return scan.id, scan.flags, error

        for prepared in read_ahead(prepare, repeat(None), threads=1):
            if prepared is None:
                return
            scan_id, flags, inputs = prepared
            rows = inputs if isinstance(inputs, CtprepError) else self._sum(members, inputs)
            yield ScanResult(scan_id, flags, rows)

    def _sum(self, members: list[Member], inputs: Inputs) -> np.ndarray:
        on_device = {key: pixels.to(self.device) for key, pixels in inputs.items()}
        total = np.zeros((1, len(self.classes.outputs)))
        for model, key, weight, folder, order in members:
            rows = scan_probabilities(model, on_device[key], folder)[:, order]
            total = total + weight * (rows if self.per_slice else rows.mean(axis=0))
        return total
