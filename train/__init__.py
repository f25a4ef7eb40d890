"""Train and apply classifiers on a ctprep store. For research, not diagnosis."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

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
    if missing := [m for m in ("torch", "timm", "accelerate", "safetensors") if not find_spec(m)]:
        print(
            f"Error: training needs {', '.join(missing)}. In ctprep's folder, run: "
            "pip install '.[train]'",
            file=sys.stderr,
        )
        raise SystemExit(2)


if sys.orig_argv[1:2] == ["-m"] and sys.argv[0] == "-m":  # python -m train.COMMAND
    exit_unless_installed()
