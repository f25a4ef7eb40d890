"""Train and apply classifiers on a ctprep store. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from train.data.datasets import ScanDataset, SliceDataset
    from train.engine.fit import fit
    from train.export import load

__all__ = ["ScanDataset", "SliceDataset", "fit", "load"]

# Imported on first use, so that the commands can explain that torch is missing.
_HOMES = {
    "ScanDataset": "data.datasets",
    "SliceDataset": "data.datasets",
    "fit": "engine.fit",
    "load": "export",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"train.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'train' has no attribute {name!r}")
