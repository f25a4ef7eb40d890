"""E2D's augmentation. The numbers are drawn on the host and applied on the device, unbranched."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SHIFT, SCALE, DEGREES = 0.2, 0.2, 30
BRIGHTNESS, CONTRAST, VALUE_SHIFT = 0.2, 0.2, 20
HOLES, HOLE_SIDE = 8, 8 / 384
DROPOUT_CHANCE = 0.2


def draw_augmentations(count: int, rng: np.random.Generator) -> np.ndarray:
    """For each item: an affine map (6), gain, offset, and the tops and lefts of the holes."""

    def sometimes(*limits: float) -> np.ndarray:
        spread = rng.uniform(-1, 1, (len(limits), count)) * np.array(limits)[:, None]
        return spread * (rng.random(count) < 0.5)

    flip = np.where(rng.random(count) < 0.5, -1, 1)
    x, y, zoom, angle = sometimes(2 * SHIFT, 2 * SHIFT, SCALE, np.radians(DEGREES))  # side is 2
    cos, sin = np.cos(angle) / (1 + zoom), np.sin(angle) / (1 + zoom)
    contrast, brightness = sometimes(CONTRAST, 255 * BRIGHTNESS)
    (value,) = sometimes(VALUE_SHIFT)
    holes = rng.uniform(0, 1 - HOLE_SIDE, (2 * HOLES, count))
    holes[:, rng.random(count) >= DROPOUT_CHANCE] = -1  # off the image
    # The map takes an output position to its source, so the shift is undone first.
    rows = [flip * cos, flip * sin, -flip * (cos * x + sin * y), -sin, cos, sin * x - cos * y]
    rows += [1 + contrast, (1 + contrast) * value + brightness, *holes]
    return np.stack(rows, axis=1).astype(np.float32)


def augment(images: Tensor, drawn: Tensor) -> Tensor:
    """(rows, channels, size, size) in 0..255. All the channels of a row share its draw."""
    size = images.shape[-1]
    centres = torch.linspace(0.5 / size, 1 - 0.5 / size, size, device=images.device)
    along = 2 * centres - 1
    affine = drawn[:, :6].view(-1, 1, 1, 2, 3)
    grid = affine[..., 0] * along[:, None] + (
        affine[..., 1] * along[:, None, None] + affine[..., 2]
    )
    images = functional.grid_sample(
        images.float(), grid, padding_mode="reflection", align_corners=False
    )
    starts = drawn[:, 8:, None]
    inside = ((centres >= starts) & (centres < starts + HOLE_SIDE)).float()  # (rows, 2·HOLES, size)
    kept = (inside[:, :HOLES].transpose(1, 2) @ inside[:, HOLES:] == 0)[:, None]
    gain, offset = drawn[:, 6, None, None, None], drawn[:, 7, None, None, None]
    return torch.addcmul(offset * kept, images, gain * kept).clamp_(0, 255)
