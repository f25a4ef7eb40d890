"""What the training loop needs of any model: its input, made from stored slices, and its output."""

import sys

import torch
from torch import Tensor, nn

from train.models.settings import Settings


class Model(nn.Module):
    """Takes (rows, channels, size, size) with values 0..255, and gives logits (rows, outputs).

    A row holds `depth` slices, and each slice has a channel for each HU window.
    """

    per_slice = False  # whether each slice gets logits of its own, and not each scan
    fixed_shape = True  # whether all batches have one shape, as compiling needs
    built_in = True  # only these are known to work with channels-last tensors and CUDA graphs
    most_rows = sys.maxsize  # in one forward pass of validation or prediction

    windows: Tensor

    def __init__(self, settings: Settings, depth: int = 1) -> None:
        super().__init__()
        self.size, self.multi_label = settings.size, len(settings.target) > 1
        self.row_pixels = self.size**2  # sets how many rows fit into one forward pass
        self.reads_hu = bool(settings.hu_window)
        self.channels = depth * max(1, len(settings.hu_window))
        if self.reads_hu:
            self.register_buffer("windows", torch.tensor(settings.hu_window), persistent=False)

    def arrange(self, slices: Tensor) -> Tensor:
        """Stored (slices, size, size), one scan after another, as this model's input."""
        if self.reads_hu:
            low, high = self.windows[:, 0, None, None], self.windows[:, 1, None, None]
            slices = ((slices[:, None] - low) * (255 / (high - low))).clamp(0, 255)
        return slices.reshape(-1, self.channels, self.size, self.size)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multi_label else logits.softmax(dim=1)
