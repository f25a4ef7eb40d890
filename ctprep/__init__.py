"""Crop chest CT scans into a Zarr store. For research, not diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctprep.errors import CtprepError, DamagedScanError, Failure, ScanError, StoreError

if TYPE_CHECKING:
    from ctprep.build.raw_scans import RawScan as RawScan, RawScans as RawScans
    from ctprep.build.run import crop as crop
    from ctprep.build.summary import Summary as Summary
    from ctprep.methods.in_memory import Crop as Crop, crop_volume as crop_volume
    from ctprep.params import Params as Params
    from ctprep.quality.findings import check as check
    from ctprep.quality.patients import patient_groups as patient_groups
    from ctprep.quality.recognition import Sketches as Sketches, recognise as recognise
    from ctprep.store.reader import Store as Store, open as open
    from ctprep.store.scan import Scan as Scan

__version__ = "0.2.0"

# Imported on first use, so that `ctprep --help` loads neither NumPy nor OpenCV.
_HOMES = {
    **dict.fromkeys(["Crop", "crop_volume"], "methods.in_memory"),
    **dict.fromkeys(["RawScan", "RawScans"], "build.raw_scans"),
    **dict.fromkeys(["Store", "open"], "store.reader"),
    "Scan": "store.scan",
    **dict.fromkeys(["Sketches", "recognise"], "quality.recognition"),
    "crop": "build.run",
    "Summary": "build.summary",
    "Params": "params",
    "check": "quality.findings",
    "patient_groups": "quality.patients",
}
_MODULES = {"export", "phantom", "sampling", "stats"}
__all__ = ["CtprepError", "DamagedScanError", "Failure", "ScanError", "StoreError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"ctprep.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"ctprep.{name}")
    raise AttributeError(f"module 'ctprep' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
