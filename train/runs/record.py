"""A run folder: what it records, and opening one."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

import ctprep
from ctprep import CtprepError, Params
from train.data.classes import Classes
from train.data.datasets import ModelInput
from train.data.split import Split
from train.data.targets import as_text
from train.models.build import build_model
from train.models.custom import Factory
from train.models.fingerprint import Fingerprint
from train.models.model import Model
from train.models.settings import CUSTOM, RANDOM, Settings
from train.runs.checkpoints import checkpoint_path, load_checkpoint
from train.runs.files import METRICS, SETTINGS, SPLIT

FORMAT = 2


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    params: Params  # how its store was cropped
    classes: Classes
    store: str
    # The settings that build its backbone without the hub or the folder that it came from.
    architecture: dict[str, Any] = field(default_factory=dict, hash=False)
    network: Fingerprint | None = field(default=None, hash=False)  # of the user's own
    # Builds the user's own network. It comes from the caller, and never from the folder.
    factory: Factory | None = field(default=None, compare=False)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Run":
        folder = Path(folder)
        record = read_json(folder / SETTINGS)
        try:
            if record["format"] > FORMAT:
                raise CtprepError(
                    f"{folder} has format version {record['format']}, and ctprep "
                    f"{ctprep.__version__} reads up to {FORMAT}; upgrade ctprep"
                )
            record = _migrated(record)
            settings, params = Settings(**record["settings"]), Params(**record["preprocessing"])
            classes = Classes(tuple(record["classes"]), record["positive"], settings.target)
            architecture, network = record["architecture"], record.get("network")
            return cls(folder, settings, params, classes, record["store"], architecture, network)
        except (KeyError, TypeError):
            raise CtprepError(
                f"{folder} is not a run folder: its {SETTINGS} was not written by ctprep"
            ) from None

    def record(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": ctprep.__version__,
            "settings": asdict(self.settings),
            "preprocessing": self.params.to_dict(),
            "classes": self.classes.names,
            "positive": self.classes.positive,
            "store": self.store,
            "architecture": self.architecture,
            **({"network": self.network} if self.network else {}),
        }

    @property
    def untrained(self) -> Settings:
        """Settings for a model that will take this run's weights, and so needs no others."""
        return replace(self.settings, weights=RANDOM, **self.architecture)

    @property
    def input(self) -> ModelInput:
        return ModelInput.of(self.settings, self.params)

    @property
    def finished(self) -> bool:
        return (self.folder / METRICS).exists()

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return dict(read_json(self.folder / METRICS))

    @cached_property
    def split_rows(self) -> list[dict[str, Any]]:
        """The scans that trained or validated it, as `split_record` lists them."""
        return list(read_json(self.folder / SPLIT))

    def folds(self) -> list["Run"]:
        """Its folds, each a run of its own; without folds, itself."""
        single = replace(self.settings, folds=None)
        folds = range(self.settings.folds or 0)
        return [
            replace(self, folder=self.folder / f"fold-{i}", settings=single) for i in folds
        ] or [self]

    def load_model(self, checkpoint: str, device: torch.device) -> Model:
        path = checkpoint_path(self.folder, checkpoint)
        return self.model_with(load_checkpoint(path).weights, device)

    def model_with(self, weights: dict[str, torch.Tensor], device: torch.device) -> Model:
        if self.settings.model == CUSTOM and self.factory is None:
            raise CtprepError(
                f"{self.folder} was trained with a network of your own, and ctprep never imports "
                "code that a run names. Pass it again as --model MODULE:FACTORY. The run says "
                f"that it was {self.settings.backbone!r}"
            )
        with torch.random.fork_rng(devices=[]):
            model = build_model(self.untrained, len(self.classes.outputs), self.factory)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise CtprepError(
                f"{self.folder}: the weights do not fit: {str(error)[:300]}"
            ) from None
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise CtprepError(f"a checkpoint in {self.folder} is damaged: a weight is not finite")
        layout = torch.channels_last if model.built_in else torch.preserve_format
        return model.to(device, memory_format=layout).eval()  # type: ignore[call-overload]


def _migrated(record: dict[str, Any]) -> dict[str, Any]:
    """settings.json of any earlier format, as the present format would hold it."""
    if record["format"] == 1:
        settings = record["settings"] | {"backbone_options": {}}
        record = record | {"format": 2, "settings": settings, "architecture": {}}
    return record


def split_record(split: Split, folds: Sequence[int]) -> list[dict[str, Any]]:
    """What split.json holds for a run made of these folds."""
    rows: dict[str, dict[str, Any]] = {}
    for fold in folds:
        for role in ("train", "validation"):
            for scan in getattr(split.folds[fold], role):
                rows[scan.id] = rows.get(scan.id, {}) | {
                    "scan": scan.id,
                    "label": as_text(split.folds[fold].labels[scan.id]),
                    "role": role if len(folds) == 1 else "train",
                    "patient": scan.entry.patient,
                    "header_patient": scan.entry.header_patient,
                    "content": scan.entry.content,
                    **({"patient_links": links} if (links := scan.entry.patient_links) else {}),
                    **({"fold": fold} if role == "validation" and len(folds) > 1 else {}),
                }
    return list(rows.values())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise CtprepError(f"{path.parent} is not a finished run: it has no {path.name}") from None
    except ValueError as error:
        raise CtprepError(f"{path} is damaged: {error}") from None
