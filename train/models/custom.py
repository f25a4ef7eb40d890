"""The user's own network, for slices or for whole volumes."""

import os
import pkgutil
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ctprep import CtprepError
from train.models.model import Model
from train.models.settings import Settings

Factory = Callable[[int, int], nn.Module]  # from the input channels and the number of outputs


def import_factory(model: str | Factory) -> Factory:
    """What the user gave as --model. Never call this with text from a run folder."""
    if isinstance(model, str):
        sys.path.insert(0, folder := os.getcwd())  # `python -m` looks there, and ctprep-train not
        try:
            model = pkgutil.resolve_name(model)
        except (ImportError, AttributeError, ValueError) as error:
            raise CtprepError(
                f"cannot import --model {model}: {error}. For the function `make` in nets.py, "
                "pass --model nets:make from that file's folder"
            ) from None
        finally:
            sys.path.remove(folder)
    if isinstance(model, nn.Module) or not callable(model):
        raise CtprepError(
            "the model must be a function or class that takes (channels, outputs) and returns a "
            f"new torch.nn.Module, as in --model nets:make. Found a {type(model).__name__}"
        )
    return model


def name_of(factory: Factory) -> str:
    named = getattr(factory, "func", factory)  # a functools.partial has no name of its own
    return f"{named.__module__}:{getattr(named, '__qualname__', type(named).__name__)}"


def _new_network(factory: Factory, channels: int, outputs: int) -> nn.Module:
    """On the CPU. A layer that is handed out twice would carry one fold's training to the next."""
    name = name_of(factory)
    try:
        network, another = factory(channels, outputs), factory(channels, outputs)
    except TypeError as error:
        raise CtprepError(f"{name} must take (channels, outputs): {error}") from error
    if not isinstance(network, nn.Module):
        raise CtprepError(f"{name} must return a torch.nn.Module, not {network!r:.80}")
    if not set(network.parameters()).isdisjoint(another.parameters()):
        raise CtprepError(
            f"{name} returns the same layers at each call, so folds and checkpoints would share "
            "their weights. Build the layers inside it, or return copy.deepcopy(network)"
        )
    return network.cpu()


class Custom(Model):
    """The network gets (slices, windows, y, x) or (scans, windows, z, y, x), with values 0..1."""

    built_in = False

    def __init__(self, settings: Settings, outputs: int, factory: Factory) -> None:
        self.depth = (settings.slices or 1) if settings.volumes else 1
        super().__init__(settings, self.depth)
        self.per_slice, self.row_pixels = not settings.volumes, self.depth * self.size**2
        self.most_rows = settings.batch  # its memory is unknown, and only a batch is sure to fit
        self.name, self.outputs = name_of(factory), outputs
        self.network = _new_network(factory, self.channels // self.depth, outputs)
        probe = torch.zeros(1, self.channels, self.size, self.size)
        try:
            with torch.no_grad():
                self.eval()(probe)
        except CtprepError:
            raise
        except (RuntimeError, ValueError) as error:
            advice = (
                "Leave out --volumes for a 2-D" if settings.volumes else "Pass --volumes for a 3-D"
            )
            raise CtprepError(
                f"{self.name} cannot take an input of shape {tuple(self._input(probe).shape)}: "
                f"{error}. {advice} network, or change --size"
            ) from error
        self.train()

    def _input(self, images: Tensor) -> Tensor:
        if not self.per_slice:
            images = images.reshape(images.shape[0], self.depth, -1, self.size, self.size)
            images = images.transpose(1, 2)
        return images.contiguous() / 255

    def forward(self, images: Tensor) -> Tensor:
        logits, wanted = self.network(self._input(images)), (images.shape[0], self.outputs)
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if found != wanted:  # at each call, as some networks give more while they train
            raise CtprepError(
                f"{self.name} must give one tensor of logits, here of shape {wanted}, but gives "
                f"{found}. Turn off any auxiliary outputs"
            )
        return logits
