"""What a user's network computes, whatever its weights. A name cannot tell that it has changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from train.models.custom import Custom, Factory
from train.models.settings import Settings

NOISE_VALUES = 65_521  # a prime, so that no two rows of a layer are the same
TOLERANCE = 0.01  # of the largest logit; other machines round in other ways
UNDERFLOW = 1e-30  # float32 keeps few digits of anything much smaller
DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)

Fingerprint = dict[str, Any]


def fingerprint_of(settings: Settings, outputs: int, factory: Factory) -> Fingerprint:
    """Its logits for a fixed input and fixed weights, and the dropout that those do not show."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = Custom(settings, outputs, factory).eval()
        with _fixed_weights(model):
            logits = model(127.5 * (1 + _noise(1, model.channels, model.size, model.size)))
    return {
        "logits": logits[0].nan_to_num(0, 0, 0).tolist(),
        "dropout": [layer.p for layer in model.modules() if isinstance(layer, DROPOUTS)],
    }


def predicts_alike(first: Fingerprint, second: Fingerprint) -> bool:
    ours, theirs = np.array(first["logits"]), np.array(second["logits"])
    most = max(TOLERANCE * np.abs(ours).max(), UNDERFLOW)
    return ours.shape == theirs.shape and bool(np.abs(ours - theirs).max() <= most)


def trains_alike(first: Fingerprint, second: Fingerprint) -> bool:
    return predicts_alike(first, second) and first["dropout"] == second["dropout"]


def _noise(*shape: int) -> Tensor:
    values = np.random.RandomState(0).uniform(-1, 1, NOISE_VALUES)  # NumPy never changes these
    return torch.from_numpy(np.resize(values.astype(np.float32), shape))


@contextmanager
def _fixed_weights(model: nn.Module) -> Iterator[None]:
    """They are put back, since a tensor may be a constant that all the user's networks share."""
    state = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.numel()
    }
    before = [tensor.clone() for tensor in state.values()]
    try:
        # The input must reach the logits at about its own size, and no bias may drown it.
        for name, tensor in state.items():
            if tensor.ndim > 1:
                tensor.copy_(_noise(*tensor.shape) * (3 / tensor[0].numel()) ** 0.5)
            else:
                tensor.fill_(0 if "bias" in name or name.endswith("mean") else 1)
        yield
    finally:
        for tensor, values in zip(state.values(), before, strict=True):
            tensor.copy_(values)
