"""A timm backbone, with the weights that it starts from."""

import json
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from ctprep import CtprepError
from train.models.settings import HUB, RANDOM, Settings

ON_HUB, IN_FOLDER = ("hf-hub:", "hf_hub:"), "local-dir:"
HUB_FILES = ("model.safetensors", "pytorch_model.bin")  # a config.json beside these describes them
# On a CPU, oneDNN corrupts memory in the backward pass of a strided 1 × 1 convolution whose
# channels-last input has fewer channels than this.
FEWEST_SAFE_CHANNELS = 16


def create_backbone(settings: Settings, channels: int) -> Any:
    name, weights = settings.backbone, settings.weights
    if not timm.is_model(name) and ":" not in name:
        raise CtprepError(f"timm has no model {name!r}; timm.list_models() names them all")
    options: dict[str, Any] = settings.backbone_options | {"num_classes": 0, "in_chans": channels}
    if weights not in (HUB, RANDOM):
        if not Path(weights).is_file():
            raise CtprepError(f"--weights takes {HUB}, {RANDOM} or a file; {weights} is no file")
        overlay = {"file": weights, "source": "", "custom_load": False}
        options["pretrained_cfg_overlay"] = overlay | _normalisation(name, Path(weights))
    try:
        wanted: dict[str, Any] = {"img_size": settings.size, "drop_path_rate": settings.drop_path}
        options |= {key: value for key, value in wanted.items() if _accepts(name, key, value)}
        if weights == RANDOM:
            backbone = timm.create_model(name, **options)
        else:
            backbone = _pretrained(name, options)
    except Exception as error:  # the hub's client and the file formats each raise their own
        if weights == RANDOM:
            raise CtprepError(f"cannot build {name}: {_one_line(error)}") from None
        origin = weights if weights != HUB else "the Hugging Face hub"
        origin = "its folder" if weights == HUB and name.startswith(IN_FOLDER) else origin
        raise CtprepError(
            f"cannot load weights for {name} from {origin}: {_one_line(error)}\nPass --weights "
            f"FILE for a local copy, or --weights {RANDOM} to start from random weights"
        ) from None
    _subsample_before_narrow_convolutions(backbone)
    return backbone


def architecture_of(settings: Settings) -> dict[str, Any]:
    """The settings that build this backbone without the hub or the folder that it names."""
    name, options = settings.backbone, {}
    try:
        if name.startswith(ON_HUB):
            _, name, options = timm.models.load_model_config_from_hf(name.partition(":")[2])
        elif name.startswith(IN_FOLDER):
            config = json.loads(Path(name.removeprefix(IN_FOLDER), "config.json").read_bytes())
            name, options = config["architecture"], config.get("model_args") or {}
    except Exception as error:  # the hub's client raises its own
        raise CtprepError(f"cannot read the config.json of {name}: {_one_line(error)}") from None
    return {"backbone": name, "backbone_options": options | settings.backbone_options}


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


@cache
def _accepts(name: str, option: str, value: Any) -> bool:
    """Tried on the model itself: timm lists no options, and some classes hide theirs in kwargs."""
    with torch.random.fork_rng(devices=[]), suppress(TypeError):
        timm.create_model(name, **{option: value})
        return True
    return False


def _pretrained(name: str, options: dict[str, Any]) -> nn.Module:
    """timm leaves a layer random if the weights lack it, or if it cannot adapt it to grey."""
    with torch.random.fork_rng(devices=[]):
        untrained = timm.create_model(name, **options)
    backbone = timm.create_model(name, pretrained=True, **options)
    for (layer, found), random in zip(
        backbone.named_parameters(), untrained.parameters(), strict=True
    ):
        is_random = random.ndim > 1 and random.requires_grad and random.min() < random.max()
        if is_random and torch.equal(found, random):
            raise ValueError(f"they have no {layer} that fits this model's input")
    return backbone


def _normalisation(name: str, file: Path) -> dict[str, Any]:
    """The mean and spread that the weights in `file` expect, where `name` does not settle them."""
    architecture, tag = timm.models.split_model_name_tag(name)
    with suppress(OSError, ValueError, KeyError, TypeError):  # there may be no config, or another's
        config = json.loads(file.with_name("config.json").read_bytes())
        if file.name in HUB_FILES and config["architecture"] == architecture:
            return {key: config.get("pretrained_cfg", config)[key] for key in ("mean", "std")}
    if tag or ":" in name:
        return {}
    examples = {}
    for tagged in timm.list_pretrained(f"{architecture}.*"):
        published: Any = timm.get_pretrained_cfg(tagged)
        examples[*published.mean, *published.std] = tagged
    if len(examples) > 1:
        raise CtprepError(
            f"the published weights of {name} expect different pixel means and spreads, and "
            f"{file} does not say which it needs. Name its tag, as in --backbone "
            f"{' or '.join(examples.values())}"
        )
    return {}


def _subsample_before_narrow_convolutions(backbone: nn.Module) -> None:
    """A strided 1 × 1 convolution equals a plain one on every nth pixel, which does not crash."""
    for conv in backbone.modules():
        if (
            isinstance(conv, nn.Conv2d)
            and conv.in_channels < FEWEST_SAFE_CHANNELS
            and (conv.kernel_size, conv.padding) == ((1, 1), (0, 0))
            and conv.stride != (1, 1)
        ):
            conv.register_forward_pre_hook(partial(_subsample, conv.stride))
            conv.stride = (1, 1)


def _subsample(stride: tuple[int, ...], _conv: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0][:, :, :: stride[0], :: stride[1]]
