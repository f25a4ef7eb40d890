"""The small pictures that `crop` records, so that `check` and `report` need no source."""

from base64 import b64encode

import cv2
import numpy as np
import simplejpeg

from ctprep.params import THUMBNAIL

SIGNATURE, PREVIEW = 16, 192  # sides
PREVIEW_QUALITY = 70


def shrink(slices: np.ndarray, side: int = THUMBNAIL) -> np.ndarray:
    """Square slices halved until they have `side`."""
    stacked = slices.reshape(-1, slices.shape[2])
    while stacked.shape[1] > side:
        stacked = cv2.resize(stacked, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return stacked.reshape(-1, side, side)


def signature(thumbnails: np.ndarray, areas: np.ndarray) -> str:
    """The mean slice, weighted by lung area, which order, thinning and trimming barely change."""
    weights = (areas + areas.max() / 10 + 1).astype(np.float32)
    mean = np.einsum("s,syx->yx", weights / weights.sum(), thumbnails)
    return b64encode(shrink(mean[None], SIGNATURE).round().astype(np.uint8).tobytes()).decode()


def preview(image: np.ndarray) -> str:
    """A slice as a small square JPEG, in base64."""
    small = cv2.resize(image, (PREVIEW, PREVIEW))[:, :, None]
    return b64encode(simplejpeg.encode_jpeg(small, PREVIEW_QUALITY, "GRAY", "Gray")).decode()
