"""A run as one module, from a scan's slices to its probabilities: in PyTorch, or as ONNX."""

import json
import logging
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ctprep import CtprepError
from ctprep.support import command as common
from ctprep.support.extras import require
from train import command

if __name__ == "__main__":
    command.exit_unless_installed()

import torch
from torch import Tensor, nn

from train.data.datasets import CroppedScan
from train.engine.hardware import pick_device
from train.ensemble import checkpoints_of, open_runs, require_same_cropping
from train.models.custom import Factory
from train.runs.output_folder import OutputFolder
from train.runs.record import Run

MOST_ONNX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph


class TrainedModel(nn.Module):
    """From one scan's slices, as `read` gives them, to a probability for each of `outputs`."""

    def __init__(self, run: Run, checkpoints: Sequence[str], device: torch.device) -> None:
        super().__init__()
        self.run, self.outputs = run, run.classes.outputs
        parts = checkpoints_of(run, checkpoints)
        self.members: Any = nn.ModuleList(fold.load_model(name, device) for fold, name in parts)

    def read(self, scan: CroppedScan) -> Tensor:
        """The drawn slices of a stored or raw scan, resized: (slices, size, size), grey or HU."""
        require_same_cropping(self.run, scan.params, scan.id)
        return self.run.input.read(scan).to(next(self.parameters()).device, torch.float32)

    def forward(self, slices: Tensor) -> Tensor:
        settings = self.run.settings
        count = None if self.members[0].per_slice else settings.slices
        # Any other shape would be cut into rows without a word, and two scans would be averaged.
        if slices.shape[1:] != (settings.size,) * 2 or (count and slices.shape[0] != count):
            raise CtprepError(
                f"the model takes one scan at a time, of shape ({count or 'slices'}, "
                f"{settings.size}, {settings.size}) as `read` gives it: {tuple(slices.shape)}"
            )
        each = [m.probabilities(m(m.arrange(slices))).mean(dim=0) for m in self.members]
        return torch.stack(each).mean(dim=0)


def load(
    run: str | os.PathLike[str] | Run,
    *,
    model: str | Factory | None = None,
    checkpoints: Sequence[str] = (),
    device: str = "cpu",
) -> TrainedModel:
    """The run's model in eval mode. It gives the probabilities that `predict` gives."""
    (opened,) = open_runs(run, model)
    return TrainedModel(opened, checkpoints, pick_device(device)).eval()


def export(
    run: str | os.PathLike[str] | Run,
    out: str | os.PathLike[str] = "model.onnx",
    *,
    model: str | Factory | None = None,
    checkpoints: Sequence[str] = (),
    overwrite: bool = False,
) -> None:
    """Write `load(run)` as one ONNX file, whose metadata says how to make its input."""
    require("onnx", "onnx", "onnxscript")
    loaded, path = load(run, model=model, checkpoints=checkpoints), Path(out)
    if sum(tensor.nbytes for tensor in loaded.state_dict().values()) > MOST_ONNX_BYTES:
        raise CtprepError("the weights are past ONNX's limit of 2 GB; export one fold of the run")
    folder = OutputFolder(path.parent, [path.name], overwrite=overwrite)
    settings = loaded.run.settings
    example = torch.zeros(settings.slices or 3, settings.size, settings.size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators that we do not use
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about the exporter's own code
            program: Any = torch.onnx.export(
                loaded,
                (example,),
                input_names=["slices"],
                output_names=["probabilities"],
                dynamic_shapes=None if settings.slices else ({0: "count"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CtprepError(f"PyTorch cannot export {settings.backbone} to ONNX: {cause}") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.model.metadata_props["ctprep"] = json.dumps(_description(loaded.run))
    folder.write(path.name, program.model_proto.SerializeToString())


def _description(run: Run) -> dict[str, Any]:
    view = run.input
    return {
        "outputs": run.classes.outputs,
        "targets": run.classes.targets,
        "positive": run.classes.positive,
        "preprocessing": run.params.to_dict(),
        "input": {
            name: getattr(view, name) for name in ("sampler", "slices", "seed", "size", "air")
        },
        "hu_windows": run.settings.hu_window,
    }


@click.command("export", cls=command.Command)
@click.argument("run")
@click.option("--out", metavar="FILE", default="model.onnx")
@command.model_option
@command.checkpoint_option
@command.overwrite_option
def main(run: str, out: str, **options: Any) -> None:
    """Write RUN as an ONNX file, from a scan's slices to its probabilities."""
    export(run, out, **options)
    common.tell(f"Wrote {out}.")


if __name__ == "__main__":
    main()
