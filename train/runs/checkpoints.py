"""Weights and optimizer state as safetensors, so that loading a run executes no code."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from ctprep import CtprepError
from ctprep.support.atomic import write_atomically

OPTIMIZER = "optimizer."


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
    write_atomically(
        path, [safetensors.torch.save(copies, {"ctprep": json.dumps(checkpoint.notes)})]
    )


def load_checkpoint(path: Path) -> Checkpoint:
    weights = {}
    optimizer: dict[int, dict[str, Tensor]] = defaultdict(dict)
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = json.loads(file.metadata()["ctprep"])
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                if name.startswith(OPTIMIZER):
                    _, index, part = name.split(".")
                    optimizer[int(index)][part] = file.get_tensor(name).clone()
                else:
                    weights[name] = file.get_tensor(name).clone()
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CtprepError(f"the checkpoint {path} is missing or damaged: {error}") from None
    return Checkpoint(weights, dict(optimizer), notes)
