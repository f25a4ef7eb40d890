"""The usual windows of Hounsfield units, by name."""

import math
from collections.abc import Sequence

from ctprep.errors import CtprepError
from ctprep.params import AIR_HU, STANDARD_WINDOW

__all__ = ["AIR_HU", "WINDOWS", "hu_window"]

WINDOWS = {
    "standard": STANDARD_WINDOW,
    "lung": (-1350.0, 150.0),
    "mediastinum": (-160.0, 240.0),
    "bone": (-500.0, 1300.0),
}


def hu_window(value: str | Sequence[float]) -> tuple[float, float]:
    """The HU that become 0 and 255, from a name, a pair, or the text `LOW,HIGH`."""
    if isinstance(value, str) and value.lower() in WINDOWS:
        return WINDOWS[value.lower()]
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise CtprepError(
            f"an HU window is one of {', '.join(WINDOWS)}, or LOW,HIGH with LOW below HIGH: "
            f"{value!r}"
        )
    return low, high
