"""Grad-CAM++ (Chattopadhay et al. 2018) on a backbone's last feature map."""

import torch
from torch import Tensor
from torch.nn import functional

from ctprep import CtprepError
from train.models.classifier import Classifier

SLICES_AT_ONCE = 16


def grad_cam_pp(model: Classifier, slices: Tensor, target: int) -> Tensor:
    """Where one scan's stored slices speak for the output `target`: (slices, size, size) in 0..1.

    CTNet reads all the slices as one image, so they share one map.
    """
    if len(model.map_shape) != 3:
        raise CtprepError("Grad-CAM++ needs a backbone that ends in a feature map, not in tokens")
    with torch.no_grad():
        parts = model.arrange(slices).split(SLICES_AT_ONCE)
        maps = torch.cat([model.feature_maps(part) for part in parts])
    # cuDNN's GRU has no backward pass in evaluation mode.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        logits = model.classify(maps.requires_grad_())
        evidence = logits[:, target]
        if not model.multi_label:
            # Softmax ignores what all logits share, so the evidence is the lead over the others.
            others = torch.cat([logits[:, :target], logits[:, target + 1 :]], dim=1)
            evidence = evidence - others.mean(dim=1)
        (gradients,) = torch.autograd.grad(evidence.sum(), maps)
    maps, gradients = model.channels_first(maps.detach()), model.channels_first(gradients)

    totals = maps.sum(dim=(2, 3), keepdim=True)
    # The paper's g² / (2g² + Σa·g³) times relu(g), with g² cancelled so that nothing underflows.
    weights = (gradients.relu() / (2 + totals * gradients).clamp(min=1e-6)).sum(
        (2, 3), keepdim=True
    )
    heat = (weights * maps).sum(dim=1, keepdim=True).relu()
    heat = functional.interpolate(heat, (model.size, model.size), mode="bilinear")[:, 0]
    heat = heat - heat.amin(dim=(1, 2), keepdim=True)
    heat = heat / heat.amax(dim=(1, 2), keepdim=True).clamp(min=1e-30)
    return heat.expand(len(slices), -1, -1)
