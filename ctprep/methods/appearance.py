"""Flags for slices that were prepared before they came: inverted, cropped, masked or windowed."""

import cv2
import numpy as np

from ctprep.methods.cavities import AIR
from ctprep.methods.sample import Sample

# Medians in the standard window: air and lung, and fat and muscle.
USUAL_DARK, USUAL_BRIGHT = range(AIR // 2, 90), range(168, 216)
MOST_AIR = 45
SPECK = 12  # grey levels by which a speck differs from what is around it


def is_inverted(images: np.ndarray) -> bool:
    """In CT the middle of the body is bright, and so are specks such as vessels and ribs."""
    side = images.shape[1]
    middle = images[:, side // 3 : 3 * side // 4, 7 * side // 16 : 9 * side // 16]
    if _percentile(middle, 50) > 100 or _percentile(images, 90) < 150:
        return False
    stacked = images.reshape(-1, side)
    details = stacked.astype(np.int16) - cv2.medianBlur(stacked, 5)
    bright, dark = np.count_nonzero(details > SPECK), np.count_nonzero(details < -SPECK)
    # Noise makes as many bright specks as dark ones, but it leaves the air bright.
    is_air_bright = _percentile(images[:, : side // 10], 10) > 200
    return bool(dark > (0.95 if is_air_bright else 1.2) * bright)


def appearance_flags(sample: Sample) -> dict[str, str]:
    images, dark, bright = sample.images, sample.dark, sample.bright
    airy = np.count_nonzero((images > AIR) & (images < 100)) / images.size
    is_air_black = _background(images) == 0
    if is_air_black and bright < 100 and 0.005 < np.mean(images > 2) < 0.2 and airy > 0.003:
        return {"masked": "everything but the lungs is black"}
    if not sample.tissue.any():
        return {}
    flags = {}
    is_cropped = sample.is_cropped
    if is_cropped and sample.tissue[sample.frame].mean() < 0.99:
        flags["pre-cropped"] = "the body reaches the edges of the slices"
    darkest = _percentile(images[sample.frame][::3], 2)
    if bright in USUAL_BRIGHT and not is_cropped and is_air_black and airy > 0.015:
        flags["masked"] = "the air around the body is black, as if masked or cut at −1000 HU"
    elif (
        dark not in USUAL_DARK or bright not in USUAL_BRIGHT or darkest > MOST_AIR + 15 * is_cropped
    ):
        flags["other-window"] = (
            f"air and lung have a grey level near {dark}, and soft tissue near {bright}; the "
            "standard window gives 26–50 and 200"
        )
    return flags


def _percentile(values: np.ndarray, percent: int) -> int:
    return int(np.bincount(values.ravel()).cumsum().searchsorted(values.size * percent / 100))


def _background(images: np.ndarray) -> int:
    """Just inside the top of the field of view, where there is nearly always air."""
    side = images.shape[1]
    return _percentile(images[:, 2 : side // 10, 2 * side // 5 : 3 * side // 5], 70)
