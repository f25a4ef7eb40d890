"""Weights and optimizer state as safetensors, so that loading a run executes no code."""

import json
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from ctprep import CtprepError
from ctprep.support.atomic import write_atomically

OPTIMIZER, CHECKSUM = "optimizer.", "crc32"


class Checkpoint(NamedTuple):
    weights: dict[str, Tensor]
    optimizer: dict[int, dict[str, Tensor]]  # by parameter; only in the last checkpoint
    notes: dict[str, Any]


def checkpoint_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    tensors = checkpoint.weights | {
        f"{OPTIMIZER}{index}.{name}": value
        for index, state in checkpoint.optimizer.items()
        for name, value in state.items()
    }
    copies = {
        name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in tensors.items()
    }
    notes = json.dumps(checkpoint.notes)
    # One entry, since safetensors writes several in no fixed order.
    entry = json.dumps(checkpoint.notes | {CHECKSUM: _checksum(copies, notes)})
    write_atomically(path, [safetensors.torch.save(copies, {"ctprep": entry})], sync=True)


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = dict(json.loads(file.metadata()["ctprep"]))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        recorded = notes.pop(CHECKSUM, None)  # checkpoints of format 1 have none
        if recorded not in (None, _checksum(tensors, json.dumps(notes))):
            raise ValueError("it fails its checksum")
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CtprepError(
            f"the checkpoint {path} is missing or damaged: {error}. Restore it from a copy, or "
            "train again with --overwrite"
        ) from None
    weights = {}
    optimizer: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if name.startswith(OPTIMIZER):
            _, index, part = name.split(".")
            optimizer[int(index)][part] = tensor
        else:
            weights[name] = tensor
    return Checkpoint(weights, dict(optimizer), notes)


def _checksum(tensors: dict[str, Tensor], notes: str) -> int:
    crc = zlib.crc32(notes.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return crc
