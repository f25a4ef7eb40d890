"""Train and apply classifiers on a ctprep store. For research, not diagnosis."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctprep import CtprepError
from ctprep.support.extras import require

if TYPE_CHECKING:
    from train.data import ScanDataset, SliceDataset
    from train.experiment import fit

__all__ = ["ScanDataset", "SliceDataset", "fit"]

_HOMES = {"ScanDataset": "data", "SliceDataset": "data", "fit": "experiment"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"train.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'train' has no attribute {name!r}")


def exit_unless_installed() -> None:
    try:
        require("train", "torch", "timm", "accelerate", "safetensors")
    except CtprepError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(error.exit_status) from None


if sys.argv[:1] == ["-m"]:  # python -m train.COMMAND
    exit_unless_installed()
