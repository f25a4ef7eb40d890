"""The small pictures that `crop` records, so that `check` and `report` need no source."""

from base64 import b64decode, b64encode

import cv2
import numpy as np
import simplejpeg

from ctprep.params import THUMBNAIL

SIGNATURE, PREVIEW = 16, 192  # sides
JPEG_QUALITY = 70
# More of either would slow `crop` down, and show little more.
PROJECTION_ROWS, RAY_SAMPLES = 128, 32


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
    return to_text(cv2.resize(image, (PREVIEW, PREVIEW)))


def projections(slices: np.ndarray) -> np.ndarray:
    """Square slices seen from the front and from the side, like two radiographs in one picture.

    Gives uint8 (rows, 2 * side). The rows are evenly spaced slices, head first.
    """
    count, side = min(len(slices), PROJECTION_ROWS), slices.shape[1]
    rows = (2 * np.arange(count) + 1) * len(slices) // (2 * count)
    step = max(1, side // RAY_SAMPLES)
    front = slices[rows, step // 2 :: step].sum(axis=1, dtype=np.uint16)
    lateral = np.einsum("zyx->zy", slices[rows, :, step // 2 :: step], dtype=np.uint16)
    return (np.hstack([front, lateral]) // (side // step)).astype(np.uint8)


def to_jpeg(image: np.ndarray) -> bytes:
    return bytes(simplejpeg.encode_jpeg(image[:, :, None], JPEG_QUALITY, "GRAY", "Gray"))


def to_text(image: np.ndarray) -> str:
    """As a JPEG in base64."""
    return b64encode(to_jpeg(image)).decode()


def from_text(text: str) -> np.ndarray:
    return np.asarray(simplejpeg.decode_jpeg(b64decode(text), "GRAY")[:, :, 0])
