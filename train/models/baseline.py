"""The CNN-RNN baseline: every slice through a CNN, and their features through a GRU."""

import math

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from train.models.classifier import Classifier
from train.models.settings import Settings

UNITS, DROPOUT = 128, 0.8
# Four whole scans would need some 50 GB of activations. Past this, they are computed twice.
PIXELS_AT_ONCE = 64 * 224 * 224


class Baseline(Classifier):
    fixed_shape = False

    def __init__(self, settings: Settings, outputs: int) -> None:
        super().__init__(settings)
        self.gru = nn.GRU(self.width, UNITS)
        self.head = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(UNITS, outputs))

    def classify(self, maps: Tensor, lengths: list[int] | None = None) -> Tensor:
        return self._read_along(self.pooled(maps), lengths)

    def forward(self, images: Tensor, lengths: list[int] | None = None) -> Tensor:
        parts = min(len(images), math.ceil(images.numel() / PIXELS_AT_ONCE)) if lengths else 1
        if parts == 1:
            return super().forward(images, lengths)
        # Every nth slice, so that each part's batch statistics cover all the scans.
        features = [
            checkpoint(self._features, images[first::parts], use_reentrant=False)
            for first in range(parts)
        ]
        in_order = nn.utils.rnn.pad_sequence(features).flatten(0, 1)[: len(images)]
        return self._read_along(in_order, lengths)

    def _features(self, images: Tensor) -> Tensor:
        return self.pooled(self.feature_maps(images))

    def _read_along(self, features: Tensor, lengths: list[int] | None) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return self.head(self._onnx_gru(features))
        lengths = lengths or [len(features)]
        states, _ = self.gru(nn.utils.rnn.pad_sequence(list(features.split(lengths))))
        # (longest, scans, UNITS). The state at a scan's own last slice has seen no padding.
        return self.head(torch.stack([states[n - 1, scan] for scan, n in enumerate(lengths)]))

    def _onnx_gru(self, features: Tensor) -> Tensor:
        """The last state, from ONNX's own operator. PyTorch's exporter fixes a GRU's length."""
        gates = (part.chunk(3) for part in self.gru.parameters())
        weights, recurrent, *biases = (torch.cat([z, r, n])[None] for r, z, n in gates)
        _, last = torch.onnx.ops.symbolic_multi_out(
            "GRU",
            [features[:, None], weights, recurrent, torch.cat(biases, dim=1)],
            {"hidden_size": UNITS, "linear_before_reset": 1},
            dtypes=[features.dtype] * 2,
            shapes=[(features.shape[0], 1, 1, UNITS), (1, 1, UNITS)],
        )
        return last[0]
