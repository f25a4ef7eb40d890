"""CTNet: a scan's slices are the channels of one image, read by an FC and a transformer branch."""

import math

import torch
from torch import Tensor, nn

from ctprep import CtprepError
from train.models.classifier import Classifier, last_map
from train.models.settings import Settings

ATTENTION_HEADS = 8


class TransformerBranch(nn.Module):
    def __init__(self, width: int, tokens: int, outputs: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.02 * torch.randn(tokens, width))
        heads = math.gcd(width, ATTENTION_HEADS)
        self.block = nn.TransformerEncoderLayer(
            width, heads, 4 * width, activation="gelu", batch_first=True, norm_first=True
        )
        self.output = nn.Linear(width, outputs)

    def forward(self, tokens: Tensor) -> Tensor:  # (scans, positions, width)
        return self.output(self.block(tokens + self.positions).mean(dim=1))


class CTNet(Classifier):
    def __init__(self, settings: Settings, outputs: int) -> None:
        if settings.slices is None:
            raise CtprepError("CTNet needs a fixed number of slices")
        super().__init__(settings, depth=settings.slices)
        self.fc = nn.Linear(self.width, outputs)
        self.transformer = None
        if settings.head == "fused":
            _, tokens, width = self._tokens(torch.empty(1, *self.map_shape)).shape
            self.transformer = TransformerBranch(width, tokens, outputs)

    def _tokens(self, maps: Tensor) -> Tensor:
        maps = last_map(maps)
        return maps if maps.ndim == 3 else self.channels_first(maps).flatten(2).transpose(1, 2)

    def classify(self, maps: Tensor, lengths: list[int] | None = None) -> Tensor:
        logits = self.fc(self.pooled(maps))  # (scans, outputs)
        return logits if self.transformer is None else logits + self.transformer(self._tokens(maps))
