"""The settings that decide a run's result, and each model's defaults."""

import math
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

from ctprep import CtprepError, Params
from ctprep.sampling import SAMPLERS
from ctprep.support.windows import hu_window

MODELS = ("e2d", "ctnet", "baseline")
CUSTOM, LABEL = "custom", "label"
TRACKERS = ("tensorboard", "wandb")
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
    backbone: str  # for CUSTOM, the name of the factory, which is only ever shown and compared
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
    target: tuple[str, ...] = (LABEL,)
    hu_window: tuple[tuple[float, float], ...] = ()  # a channel each; none on an 8-bit store
    volumes: bool = False  # whether a CUSTOM network takes volumes, and not slices

    def __post_init__(self) -> None:
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise CtprepError(f"{name} must be from {low} to {high}: {value!r}")
        choices = {
            "model": (*MODELS, CUSTOM),
            "sampler": SAMPLERS,
            "optimizer": OPTIMIZERS,
            "head": HEADS,
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in (*allowed, None):
                raise CtprepError(f"{name} must be one of {', '.join(allowed)}")
        if self.volumes and (self.model != CUSTOM or self.slices is None):
            raise CtprepError("volumes needs a model of your own, and a fixed number of slices")
        object.__setattr__(self, "lr_steps", tuple(self.lr_steps))
        target = [self.target] if isinstance(self.target, str) else self.target
        object.__setattr__(self, "target", tuple(target or [LABEL]))
        object.__setattr__(self, "hu_window", _windows(self.hu_window))

    def lr_at(self, epoch: int) -> float:
        steps = sum(epoch >= max(1, round(share * self.epochs)) for share in self.lr_steps)
        return self.lr * 0.1**steps


def _windows(given: Any) -> tuple[tuple[float, float], ...]:
    """From a name, a (low, high), or a list of them."""
    given = [given] if isinstance(given, str) else [] if given is None else list(given)
    return tuple(map(hu_window, [given] if given and isinstance(given[0], Real) else given))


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
RECIPES[CUSTOM] = replace(
    RECIPES["e2d"],
    model=CUSTOM,
    backbone="",
    weights=RANDOM,
    size=224,
    lr=3e-4,
    weight_decay=0.0,
    drop_path=0.0,
)
FOR_VOLUMES: dict[str, Any] = {"size": 128, "slices": 64, "sampler": "even", "batch": 4}


def recipe(model: str) -> Settings:
    """A model's defaults."""
    if model not in RECIPES:
        raise CtprepError(f"model must be one of {', '.join(MODELS)}, or a factory: {model!r}")
    return RECIPES[model]


def settings_for(model: str, params: Params, changes: dict[str, Any]) -> Settings:
    """A model's defaults for a store that was cropped with `params`, and then `changes`."""
    known = [each.name for each in fields(Settings)]
    if unknown := sorted(set(changes) - set(known)):
        raise CtprepError(f"there is no option {unknown[0]!r}; the options are {', '.join(known)}")
    defaults = FOR_VOLUMES if changes.get("volumes") else {}
    if defaults and params.shape:
        size = max(*params.shape[1:], RANGES["size"][0])
        defaults = defaults | {"slices": params.shape[0], "size": size}
    settings = replace(recipe(model), **defaults | changes)
    if not settings.backbone and model == CUSTOM:
        raise CtprepError("pass the function that builds your network, in place of 'custom'")
    if settings.hu_window and not params.hu:
        raise CtprepError(
            "--hu-window needs a store of Hounsfield units, and this one holds 8-bit grey. Make "
            "one with `ctprep crop --hu --store hu.zarr`"
        )
    if params.hu and not settings.hu_window:
        return replace(settings, hu_window=(Params.hu_window,))
    return settings
