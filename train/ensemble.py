"""Trained runs, loaded to answer together."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch

from ctprep import CtprepError, DamagedScanError, Params, Scan, Store
from ctprep.params import differences
from ctprep.support.prefetch import read_ahead
from ctprep.support.vocabulary import split_named
from train.checkpoints import BEST_AUC, BEST_F1
from train.classifier import Classifier
from train.data import Cropped, draw_slices, read_into
from train.hardware import exact_float32, pick_device
from train.inference import probabilities, with_batch_norm_folded
from train.run import Run

Runs = str | os.PathLike[str] | Run | Sequence[str | os.PathLike[str] | Run]


class View(NamedTuple):
    """What a model sees of a scan. Models with the same view share one read."""

    sampler: str
    slices: int | None
    seed: int
    size: int

    @classmethod
    def of(cls, run: Run) -> "View":
        return cls(*(getattr(run.settings, name) for name in cls._fields))

    def indices(self, scan: Cropped) -> np.ndarray:
        return draw_slices(scan, self.sampler, self.slices, self.seed)

    def read(self, scan: Cropped) -> torch.Tensor:
        indices = self.indices(scan)
        pixels = np.empty((len(indices), self.size, self.size), np.uint8)
        return torch.from_numpy(read_into(pixels, scan, indices))


class Member(NamedTuple):
    model: Classifier
    view: View
    params: Params
    weight: float


def open_runs(runs: Runs) -> list[Run]:
    given = [runs] if isinstance(runs, str | os.PathLike | Run) else runs
    opened = [run if isinstance(run, Run) else Run.open(run) for run in given]
    if not opened:
        raise CtprepError("name at least one run")
    for run in opened:
        if not run.finished:
            raise CtprepError(f"{run.folder} is unfinished; run its training command again")
    return opened


def require_same_cropping(run: Run, store: Store) -> None:
    if difference := differences(store.params, run.params):
        raise CtprepError(
            f"{store.path} was cropped otherwise than the scans that trained {run.folder}: "
            f"{difference}. Crop with the run's parameters, or give the raw scans as --source"
        )


class Ensemble:
    """The mean of some runs. Each run counts alike, however many checkpoints it brings.

    A run with folds brings each fold's best-by-AUC and best-by-F1 checkpoints, as in the paper; a
    single run its best by AUC. `checkpoints` chooses others.
    """

    def __init__(
        self, runs: Runs, *, checkpoints: Sequence[str] = (), device: str = "auto"
    ) -> None:
        self.runs, self.device = open_runs(runs), pick_device(device)
        self.classes = self.runs[0].classes
        self.members = []
        for run in self.runs:
            if run.classes != self.classes:
                raise CtprepError(
                    f"{run.folder} has the classes {run.classes.names} and {self.runs[0].folder} "
                    f"has {self.classes.names}, so they cannot be averaged"
                )
            names = checkpoints or ([BEST_AUC, BEST_F1] if run.settings.folds else [BEST_AUC])
            weight = 1 / (len(self.runs) * len(run.members()) * len(names))
            with exact_float32():
                models = [
                    with_batch_norm_folded(fold.load_model(name, self.device))
                    for fold in run.members()
                    for name in names
                ]
            self.members += [Member(model, View.of(run), run.params, weight) for model in models]

    @cached_property
    def per_slice(self) -> bool:
        """Whether all members score the same slices, so that those can be averaged too."""
        one_view = len({(member.view[:3], member.params) for member in self.members}) == 1
        return one_view and all(member.model.per_slice for member in self.members)

    def scans_in(self, store: Store, split: str | None) -> list[Scan]:
        """The scans of a split, or all of them, from a store that was cropped as the runs' were."""
        for run in self.runs:
            require_same_cropping(run, store)
        wanted = split and (split_named(split) or split)
        scans = [scan for scan in store if wanted in (None, "all", scan.split)]
        if not scans:
            present = sorted({scan.split for scan in store if scan.split})
            raise CtprepError(
                f"{store.path} has no scans in the split {split!r}; use --split "
                f"{' or '.join([*present, 'all'])}"
            )
        return scans

    def answer(
        self, scans: Iterable[Cropped], params: Params
    ) -> Iterator[tuple[str, np.ndarray | CtprepError]]:
        """Each scan's id and the weighted sum over the members that were trained with `params`.

        That is (slices, classes) if `per_slice`, else one row. Another thread advances `scans`
        and reads them meanwhile.
        """
        members = defaultdict(list)
        for member in self.members:
            if member.params == params:
                members[member.view].append(member)
        remaining = iter(scans)

        def prepare(_: object) -> tuple[str, dict[View, torch.Tensor] | CtprepError] | None:
            if (scan := next(remaining, None)) is None:
                return None
            try:
                return scan.id, {view: view.read(scan) for view in members}
            except DamagedScanError as error:
                return scan.id, error

        for prepared in read_ahead(prepare, repeat(None), threads=1):
            if prepared is None:
                return
            scan_id, views = prepared
            if isinstance(views, CtprepError):
                yield scan_id, views
                continue
            total = np.zeros((1, len(self.classes.names)))
            for view, pixels in views.items():
                for model, _, _, weight in members[view]:
                    with exact_float32():
                        rows = probabilities(model, pixels.to(self.device), [len(pixels)])
                    values = rows.cpu().numpy().astype(float)
                    total = total + weight * (values if self.per_slice else values.mean(axis=0))
            yield scan_id, total
