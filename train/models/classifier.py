"""What the three models share: a timm backbone on grey slices."""

from statistics import fmean

import torch
from torch import Tensor

from ctprep import CtprepError
from train.models.backbone import create_backbone
from train.models.model import Model
from train.models.settings import Settings


def last_map(maps: Tensor | list[Tensor]) -> Tensor:
    """Some backbones, such as CoaT, give maps at several scales."""
    return maps if isinstance(maps, Tensor) else maps[-1]


class Classifier(Model):
    mean: Tensor
    std: Tensor

    def __init__(self, settings: Settings, depth: int = 1) -> None:
        super().__init__(settings, depth)
        self.backbone = create_backbone(settings, self.channels)
        # timm sums the colour filters for one channel, so one mean and spread suit them.
        for name in ("mean", "std"):
            self.register_buffer(
                name, torch.tensor(255 * fmean(self.backbone.pretrained_cfg[name]))
            )
        try:
            with torch.no_grad():
                maps = self.eval().feature_maps(torch.zeros(1, self.channels, self.size, self.size))
                self.map_shape, self.width = last_map(maps).shape[1:], self.pooled(maps).shape[1]
        except (RuntimeError, AssertionError, ValueError, IndexError) as error:
            raise CtprepError(
                f"{settings.backbone} cannot take slices of {self.size} px ({error}); change --size"
            ) from None
        self.train()

    def feature_maps(self, images: Tensor) -> Tensor:
        images = (images.contiguous(memory_format=torch.channels_last) - self.mean) / self.std
        if self.channels == 1:
            # One channel fits both layouts. These strides make convolutions choose the faster.
            images = images.view(-1, self.size, self.size, 1).permute(0, 3, 1, 2)
        return self.backbone.forward_features(images)

    def channels_first(self, maps: Tensor) -> Tensor:
        """Some backbones, such as Swin, put the channels of their maps last."""
        last = getattr(self.backbone, "output_fmt", "NCHW") == "NHWC"
        return maps.permute(0, 3, 1, 2) if last else maps

    def pooled(self, maps: Tensor) -> Tensor:
        return self.backbone.forward_head(maps)

    def classify(self, maps: Tensor, lengths: list[int] | None = None) -> Tensor:
        """`lengths` gives each scan's number of rows, where that varies."""
        raise NotImplementedError

    def forward(self, images: Tensor, lengths: list[int] | None = None) -> Tensor:
        return self.classify(self.feature_maps(images), lengths)
