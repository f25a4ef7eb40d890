"""One training step, as fast as the device allows. Nothing in it waits for the device."""

import copy
import gc
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import AutocastKwargs, DistributedDataParallelKwargs
from torch import Tensor
from torch.nn import functional

from ctprep import CtprepError
from train.data.augment import augment
from train.data.classes import UNLABELLED
from train.data.loader import Batch
from train.engine.hardware import pick_device
from train.models.model import Model
from train.models.settings import Settings
from train.runs.checkpoints import Checkpoint

SGD_MOMENTUM = 0.9
# Compiling E2D takes minutes, and can save only part of a step that graphs run in 23 ms.
STEPS_WORTH_COMPILING = 50_000


def make_accelerator(
    device: str = "auto", *, full_precision: bool = False, fp16: bool = False, built_in: bool = True
) -> Accelerator:
    kind = pick_device(device).type
    precision = "no"
    if kind == "cuda" and not full_precision:
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if has_bf16 and not fp16 else "fp16"
    # accelerate keeps its first device and precision, with no public way to change them.
    AcceleratorState._reset_state(reset_partial_state=True)
    return Accelerator(
        cpu=kind == "cpu",
        mixed_precision=precision,
        kwargs_handlers=[
            AutocastKwargs(cache_enabled=False),  # CUDA graphs cannot hold its cache
            # A user's network may keep layers that it never runs, such as an earlier head.
            DistributedDataParallelKwargs(find_unused_parameters=not built_in),
        ],
    )


def class_weights(labels: np.ndarray) -> Tensor:
    """Inverse frequencies: (classes,), or (2, targets) for the no and yes of several targets."""
    if labels.ndim == 1:
        counts = np.bincount(labels)
    else:
        counts = np.stack([(labels == answer).sum(axis=0) for answer in (0, 1)])
    return torch.tensor(counts.mean(axis=0) / counts.clip(1), dtype=torch.float32)


def weighted_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy, with `class_weights`. A blank adds nothing."""
    if labels.ndim == 1:
        return (functional.cross_entropy(logits, labels, reduction="none") * weights[labels]).mean()
    is_yes = labels == 1
    each = torch.where(is_yes, weights[1], weights[0]) * (labels != UNLABELLED)
    return functional.binary_cross_entropy_with_logits(logits.float(), is_yes.float(), each)


class Step:
    def __init__(
        self,
        model: Model,
        settings: Settings,
        labels: np.ndarray,
        accelerator: Accelerator,
        *,
        batch: int,
        compile: bool,
    ) -> None:
        self.model, self.accelerator, self._augment = model, accelerator, settings.augment
        device = accelerator.device
        cuda = device.type == "cuda"
        # Backward passes through channels-last tensors fail on MPS.
        layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        model.to(device).to(memory_format=layout if model.built_in else torch.preserve_format)
        torch.backends.cudnn.benchmark = model.fixed_shape
        self._class_weights = class_weights(labels).to(device)

        options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
        options["fused"] = device.type != "mps"
        optimizer = (
            torch.optim.SGD(model.parameters(), momentum=SGD_MOMENTUM, **options)
            if settings.optimizer == "sgd"
            else torch.optim.Adam(model.parameters(), **options)
        )
        if settings.optimizer == "sgd":
            # The fused kernel leaves these uninitialised if fp16 scaling skips its first step.
            for parameter in model.parameters():
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self._forward, self.optimizer = accelerator.prepare(model, optimizer)
        graphs = cuda and model.fixed_shape and model.built_in
        if compile:
            self._forward = torch.compile(self._forward, mode="reduce-overhead" if graphs else None)
        elif graphs and accelerator.num_processes == 1:
            self._capture_graphs(batch)

    def checkpoint(self, **notes: Any) -> Checkpoint:
        scaler = self.accelerator.scaler
        notes["scaler"] = scaler and scaler.state_dict()
        return Checkpoint(self.model.state_dict(), self.optimizer.state_dict()["state"], notes)

    def restore(self, checkpoint: Checkpoint) -> None:
        try:
            self.model.load_state_dict(checkpoint.weights)
        except RuntimeError as error:
            raise CtprepError(
                f"the network has changed since this run was started: {str(error)[:300]}\nChoose "
                "another --out, or pass --overwrite to start again"
            ) from None
        # Fused optimizers need each state in the memory layout of its parameter.
        parameters = list(self.model.parameters())
        state = {
            index: {
                name: torch.empty_like(parameters[index]).copy_(value) if value.ndim else value
                for name, value in saved.items()
            }
            for index, saved in checkpoint.optimizer.items()
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        if self.accelerator.scaler and checkpoint.notes["scaler"]:
            self.accelerator.scaler.load_state_dict(checkpoint.notes["scaler"])

    def set_lr(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr

    def __call__(self, batch: Batch) -> Tensor:
        """Update the weights, and return the loss."""
        model = self.model
        images, drawn = model.arrange(batch.slices), batch.augmentations
        if not model.fixed_shape:  # a row is a slice here, and a scan's slices share one draw
            drawn = torch.cat([d.expand(n, -1) for d, n in zip(drawn, batch.lengths, strict=True)])
        images = augment(images, drawn) if self._augment else images.float()
        logits = (
            self._forward(images) if model.fixed_shape else self._forward(images, batch.lengths)
        )
        loss = weighted_loss(logits, batch.labels, self._class_weights)
        self.accelerator.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def _capture_graphs(self, batch: int) -> None:
        """CUDA graphs without compiling, which takes seconds and not minutes.

        It comes before any loader runs, as another thread's CUDA calls would break the capture.
        """
        gc.collect()  # an earlier fold's graphs, which must not be freed during the capture
        # Capturing needs a stream of its own, which newer versions of torch warn about.
        if warn := getattr(
            torch.autograd.graph, "set_warn_on_accumulate_grad_stream_mismatch", None
        ):
            warn(False)
        shape = (batch, self.model.channels, self.model.size, self.model.size)
        images = 255 * torch.rand(shape, device=self.accelerator.device)
        before = copy.deepcopy(self.model.state_dict())
        wrapper = torch.nn.Sequential(self.model)  # it is patched, and validation must not be
        self._forward = torch.cuda.make_graphed_callables(
            wrapper, (images,), allow_unused_input=True
        )
        self.model.load_state_dict(before)  # the warm-up has moved the batch statistics
