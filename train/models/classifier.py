"""What the three models share: a timm backbone on grey slices."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ctprep import CtprepError
from train.models.settings import HUB, RANDOM, Settings


class Classifier(nn.Module):
    """Takes (rows, channels, size, size) with values 0..255, and gives logits for each class."""

    per_slice = False  # whether each slice gets logits of its own, and not each scan
    fixed_shape = True  # whether all batches have one shape, as compiling needs

    mean: Tensor
    std: Tensor

    def __init__(self, settings: Settings, channels: int = 1) -> None:
        super().__init__()
        self.channels, self.size = channels, settings.size
        self.backbone = _create_backbone(settings, channels)
        # timm sums the colour filters for one channel, so one mean and spread suit them.
        for name in ("mean", "std"):
            self.register_buffer(
                name, torch.tensor(255 * fmean(self.backbone.pretrained_cfg[name]))
            )
        try:
            with torch.no_grad():
                maps = self.eval().feature_maps(torch.zeros(1, channels, self.size, self.size))
                self.map_shape, self.width = maps.shape[1:], self.pooled(maps).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise CtprepError(
                f"{settings.backbone} cannot take slices of {self.size} px ({error}); change --size"
            ) from None
        self.train()

    def arrange(self, slices: Tensor) -> Tensor:
        """(slices, size, size), one scan after another, as this model's input."""
        return slices.view(-1, self.channels, self.size, self.size)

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


def _create_backbone(settings: Settings, channels: int) -> Any:
    name, weights = settings.backbone, settings.weights
    if not timm.is_model(name) and ":" not in name:
        raise CtprepError(f"timm has no model {name!r}; timm.list_models() names them all")
    options: dict[str, Any] = {"num_classes": 0, "in_chans": channels}
    if is_file := weights not in (HUB, RANDOM):
        if not Path(weights).is_file():
            raise CtprepError(f"--weights takes {HUB}, {RANDOM} or a file; {weights} is no file")
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}
    try:
        wanted = {"img_size": settings.size, "drop_path_rate": settings.drop_path}
        options |= {key: value for key, value in wanted.items() if _accepts(name, key, value)}
        with torch.random.fork_rng(devices=[]):
            untrained = timm.create_model(name, **options) if is_file else None
        backbone = timm.create_model(name, pretrained=weights != RANDOM, **options)
        if untrained is not None:
            _require_loaded(backbone, untrained)
        return backbone
    except Exception as error:  # the hub's client and the file formats each raise their own
        cause = " ".join(str(error).split())[:300]
        if weights == RANDOM:
            raise CtprepError(f"cannot build {name}: {cause}") from None
        origin = "the Hugging Face hub" if weights == HUB else weights
        raise CtprepError(
            f"cannot load weights for {name} from {origin}: {cause}\nPass --weights FILE for "
            f"a local copy, or --weights {RANDOM} to start from random weights"
        ) from None


@cache
def _accepts(name: str, option: str, value: Any) -> bool:
    """Tried on the model itself: timm lists no options, and some classes hide theirs in kwargs."""
    with torch.random.fork_rng(devices=[]), suppress(TypeError):
        timm.create_model(name, **{option: value})
        return True
    return False


def _require_loaded(backbone: nn.Module, untrained: nn.Module) -> None:
    """When timm adapts a file to one channel, it passes over what the file lacks."""
    for (name, found), random in zip(
        backbone.named_parameters(), untrained.parameters(), strict=True
    ):
        if found.ndim > 1 and random.any() and torch.equal(found, random):
            raise ValueError(f"it has no {name}")
