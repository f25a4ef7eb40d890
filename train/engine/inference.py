"""Probabilities from a model: the one path that validation and prediction both take."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ctprep import CtprepError
from train.data.loader import Loader
from train.engine.hardware import exact_float32
from train.models.classifier import Classifier, last_map
from train.models.model import Model

# Pixels in one forward pass. A CPU is fastest while the activations stay in its cache.
CPU_PIXELS, GPU_PIXELS = 2 * 384 * 384, 128 * 384 * 384


@torch.no_grad()
def probabilities(model: Model, slices: Tensor, lengths: list[int]) -> Tensor:
    """(slices or scans, outputs), for stored slices of one scan after another."""
    images = model.arrange(slices)
    if model.fixed_shape:
        rows = max(1, (CPU_PIXELS if slices.is_cpu else GPU_PIXELS) // model.row_pixels)
        logits = torch.cat(
            [model(part).float() for part in images.split(min(rows, model.most_rows))]
        )
    else:
        logits = model(images, lengths).float()
    # Softmax would hide a logit of −inf as a probability of 0.
    return model.probabilities(logits.masked_fill(logits.isinf(), torch.nan))


def scan_probabilities(model: Model, slices: Tensor, run: Path) -> np.ndarray:
    """`probabilities` for one scan, from a model of the finished `run`."""
    with exact_float32():
        rows = probabilities(model, slices, [len(slices)]).cpu().numpy().astype(float)
    if not np.isfinite(rows).all():
        raise CtprepError(
            f"the model in {run} gives values that are not finite, so its checkpoint is probably "
            "damaged; restore it from a copy, or train again"
        )
    return rows


def score_scans(model: Model, loader: Loader, items: Sequence[int]) -> Iterator[np.ndarray]:
    """For each of the loader's scans at `items`: (slices, outputs), or one row for the scan."""
    dataset = loader.dataset
    pixels = (dataset.slices or 256) * dataset.size**2
    length = max(1, GPU_PIXELS // pixels)
    groups = [items[start : start + length] for start in range(0, len(items), length)]
    for batch in loader.batches(groups):
        rows = probabilities(model, batch.slices, batch.lengths).cpu().numpy()
        yield from np.split(
            rows, np.cumsum(batch.lengths[:-1], dtype=int) if model.per_slice else len(rows)
        )


def with_batch_norm_folded(model: Model) -> Model:
    """A copy for inference, with each batch norm merged into the convolution before it."""
    model.eval()
    if not isinstance(model, Classifier):
        return model
    folded = copy.deepcopy(model)
    for module in folded.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()  # the copy has scattered them
    outputs: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: dict[nn.BatchNorm2d, nn.Conv2d] = {}

    def note(module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            outputs[:] = [(module, output)]
        elif outputs and outputs[0][1] is inputs[0] and module.affine:
            pairs[module] = outputs[0][0]

    kinds = (nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d)
    hooks = [m.register_forward_hook(note) for m in folded.modules() if type(m) in kinds]
    shape = (1, model.channels, model.size, model.size)
    probe = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(model.mean.device)
    with torch.no_grad():
        expected = last_map(folded.feature_maps(255 * probe))
        for hook in hooks:
            hook.remove()
        for parent in list(folded.modules()):
            for name, norm in parent.named_children():
                if norm in pairs:
                    fused = fuse_conv_bn_eval(pairs[norm], norm)
                    pairs[norm].weight, pairs[norm].bias = fused.weight, fused.bias
                    setattr(parent, name, getattr(norm, "act", nn.Identity()))
        # Folding is wrong where a convolution's output is also used elsewhere.
        error = (last_map(folded.feature_maps(255 * probe)) - expected).abs().max()
    return folded if error <= 1e-3 * expected.abs().max() else model
