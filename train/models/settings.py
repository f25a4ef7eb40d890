"""The settings that decide a run's result, and each model's defaults."""

import math
from dataclasses import dataclass, field
from typing import Any

from ctprep import CtprepError
from ctprep.sampling import SAMPLERS

MODELS = ("e2d", "ctnet", "baseline")
HEADS = ("fused", "fc")
OPTIMIZERS = ("adam", "sgd")
HUB, RANDOM = "hub", "none"

RANGES = {
    "size": (32, 4096),
    "slices": (1, 4096),
    "epochs": (1, 100_000),
    "batch": (1, 65_536),
    "seed": (0, 2**32 - 1),
    "folds": (2, 100),
    "lr": (0, math.inf),
    "weight_decay": (0, 1),
    "drop_path": (0, 0.99),
    "val_share": (0.01, 0.9),
}


@dataclass(frozen=True)
class Settings:
    model: str
    backbone: str
    weights: str  # HUB, RANDOM or a file
    size: int
    slices: int | None  # None takes them all
    sampler: str
    epochs: int
    batch: int  # for each process: slices for E2D, scans for the others
    optimizer: str
    lr: float
    weight_decay: float
    lr_steps: tuple[float, ...] = ()  # shares of the run after which the rate falls tenfold
    drop_path: float = 0.0
    head: str | None = None
    augment: bool = True
    seed: int = 0
    folds: int | None = None
    val_share: float = 0.2
    positive: str | None = None
    keep_flagged: bool = False
    backbone_options: dict[str, Any] = field(default_factory=dict, hash=False)  # for timm

    def __post_init__(self) -> None:
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise CtprepError(f"{name} must be from {low} to {high}: {value!r}")
        choices = {"model": MODELS, "sampler": SAMPLERS, "optimizer": OPTIMIZERS, "head": HEADS}
        for name, allowed in choices.items():
            if getattr(self, name) not in (*allowed, None):
                raise CtprepError(f"{name} must be one of {', '.join(allowed)}")
        object.__setattr__(self, "lr_steps", tuple(self.lr_steps))

    def lr_at(self, epoch: int) -> float:
        steps = sum(epoch >= max(1, round(share * self.epochs)) for share in self.lr_steps)
        return self.lr * 0.1**steps


RECIPES = {
    "e2d": Settings(
        model="e2d",
        backbone="efficientnet_b3.ra2_in1k",
        weights=HUB,
        size=384,
        slices=16,
        sampler="kds",
        epochs=20,
        batch=16,
        optimizer="adam",
        lr=1e-4,
        weight_decay=5e-4,
        drop_path=0.2,
    ),
    "ctnet": Settings(
        model="ctnet",
        backbone="seresnet18",
        weights=RANDOM,
        size=224,
        slices=32,
        sampler="uniform",
        epochs=120,
        batch=32,
        optimizer="sgd",
        lr=0.01,
        weight_decay=0.0,
        lr_steps=(50 / 120, 100 / 120),
        head="fused",
    ),
    "baseline": Settings(
        model="baseline",
        backbone="resnet50.a1_in1k",
        weights=HUB,
        size=224,
        slices=None,
        sampler="uniform",
        epochs=20,
        batch=4,
        optimizer="adam",
        lr=1e-4,
        weight_decay=0.0,
    ),
}


def recipe(model: str) -> Settings:
    """A model's defaults."""
    if model not in MODELS:
        raise CtprepError(f"model must be one of {', '.join(MODELS)}: {model!r}")
    return RECIPES[model]
