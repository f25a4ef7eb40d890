"""The user's own networks, trackers, and models taken out of a run."""

import json
import re
import sys
from dataclasses import replace
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest
import torch
from findings import QUICK, chest, save_nifti
from helpers import TINY, crop, invoke, read_csv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import ctprep
import train
from ctprep import CtprepError
from train import custom, evaluate, export, fit, predict
from train.engine.inference import probabilities
from train.ensemble import Ensemble
from train.models.build import build_model
from train.models.settings import recipe

MANUAL = Path(__file__).parents[2] / "docs" / "training.md"
SMALL = QUICK | {"size": 32, "slices": 2, "target": "Air trapping"}


def tiny(channels, outputs, width=4):
    layers = nn.Conv2d(channels, width, 3, 2), nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width * 15 * 15, outputs))


SHARED = tiny(1, 2)


class WithAuxiliaryOutput(nn.Linear):
    def forward(self, images):
        logits = super().forward(images.mean((2, 3)))
        return (logits, logits) if self.training else logits


def test_the_manuals_monai_example_runs_and_a_run_imports_nothing(monkeypatch):
    section = MANUAL.read_text("utf-8").partition("## Your own model")[2]
    Path("nets.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])
    arguments = re.search(r"python -m train.custom (.*)", section)[1].split()
    for n in range(4):
        save_nifti(f"data/{('covid', 'non-covid')[n % 2]}/s{n}.nii", chest(n))
    crop(store="hu.zarr", size=None, hu=True, spacing=10, shape=(8, 24, 32), k=1)
    invoke(custom.main, *arguments, "--epochs", 1, "--keep-flagged")

    monkeypatch.delitem(sys.modules, "nets")
    predicting = (predict.main, "runs/custom", "--source", "data")
    assert "'nets:resnet'" in invoke(*predicting, status=2).stderr and "nets" not in sys.modules
    invoke(*predicting, "--model", "nets:resnet")
    found = {
        row["scan"]: float(row["probability"]) for row in read_csv("predictions/predictions.csv")
    }
    model = train.load("runs/custom", model="nets:resnet")
    for row in read_csv("runs/custom/predictions.csv"):
        assert float(row["probability"]) == pytest.approx(found[row["scan"]], abs=1e-5)
        # The network gets the whole volume, with a channel for each window.
        scan = ctprep.open("hu.zarr")[row["scan"]]
        hu = torch.tensor(np.pad(scan.read(), ((0, 0), (4, 4), (0, 0)), constant_values=-1024))
        volume = torch.stack([(hu + 1350) / 1500, (hu + 160) / 400]).clamp(0, 1)
        by_hand = model.members[0].network(volume[None]).softmax(1)[0, 1].item()
        assert by_hand == pytest.approx(found[row["scan"]], abs=1e-5)


def test_an_own_network_learns_resumes_and_is_logged(findings_store):
    options, rows = SMALL | {"epochs": 4, "lr": 3e-3, "log": "tensorboard"}, []

    def stop(row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(tiny, findings_store, "broken", on_epoch=stop, **options)
    with pytest.raises(CtprepError, match="network has changed"):
        fit(partial(tiny, width=2), findings_store, "broken", **options)
    run = fit(tiny, findings_store, "broken", on_epoch=rows.append, **options)
    assert [row["epoch"] for row in rows] == [3, 4] and run.metrics["slice_auc"] > 0.9
    fit(tiny, findings_store, "unbroken", **options)
    assert (
        len({(Path(name, "best-auc.safetensors")).read_bytes() for name in ("broken", "unbroken")})
        == 1
    )

    events = EventAccumulator("broken/tensorboard").Reload()
    for name in ("train_loss", "val_loss", "scan_auc"):
        expected = [float(row[name]) for row in read_csv("broken/history.csv")]
        assert [event.step for event in events.Scalars(name)] == [1, 2, 3, 4]
        assert [event.value for event in events.Scalars(name)] == pytest.approx(expected)
    scores = evaluate.evaluate("broken", findings_store, "val", model=tiny)
    assert scores["scan_f1"] == run.metrics["scan_f1"] and not scores["warnings"]
    Ensemble("broken", model=lambda *sizes: tiny(*sizes))
    unlike = replace(run, settings=replace(run.settings, backbone="nets:other"))
    with pytest.raises(CtprepError, match="these runs have several"):
        Ensemble([run, unlike], model=tiny)


def test_wandb_gets_a_run_for_each_fold(findings_store, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(CtprepError, match="pip install wandb"):
        fit(tiny, findings_store, log="wandb", **SMALL)
    wandb, rows = MagicMock(__spec__=ModuleSpec("wandb", None)), []
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    fit(tiny, findings_store, "run", log="wandb", folds=2, epochs=1, on_epoch=rows.append, **SMALL)
    assert [
        call.kwargs["name"] for call in wandb.init.mock_calls if call.kwargs.get("project")
    ] == ["run/fold-0", "run/fold-1"]
    logged = [call.args[0]["val_loss"] for call in wandb.init().log.mock_calls]
    assert logged == [row["val_loss"] for row in rows] and [row["fold"] for row in rows] == [0, 1]
    assert wandb.init().finish.call_count == 2


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (nn.Linear(2, 2), "function or class"),
        (lambda: None, r"must take \(channels, outputs\)"),
        (lambda channels, outputs: nn.Conv3d(4, outputs, 3), "Pass --volumes"),
        (lambda channels, outputs: tiny(channels, 7), r"shape \(1, 2\)"),
        (lambda channels, outputs: nn.Sequential(SHARED, nn.ReLU()), "same layers at each call"),
        (WithAuxiliaryOutput, "but gives tuple"),
    ],
)
def test_a_wrong_factory_is_explained(findings_store, factory, message):
    with pytest.raises(CtprepError, match=message):
        fit(factory, findings_store, **SMALL)


def test_an_own_network_never_gets_more_than_its_batch():
    model, sizes = build_model(replace(recipe("custom"), size=32, batch=3), 2, tiny).eval(), []
    model.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    probabilities(model, torch.zeros(7, 32, 32), [7])
    assert sizes == [3, 3, 1]


def test_an_option_that_would_do_nothing_is_refused(findings_store):
    for options, message in (({"weights": "hub"}, "no effect"), ({"targets": "*"}, "no option")):
        with pytest.raises(CtprepError, match=message):
            fit("test_own_models:tiny", findings_store, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ctnet", {"target": "*", "hu_window": ["lung", "bone"]}),
        ("baseline", {"target": "grade", "slices": None}),
    ],
)
def test_onnx_runtime_gives_predicts_probabilities(findings_store, name, options):
    run = fit(name, findings_store, **TINY | QUICK | options | {"batch": 16})
    invoke(export.main, run.folder, "--out", "out/model.onnx")
    # A stack trace would name our files. Weights can hold any three bytes, such as `.py`.
    assert not re.search(rb"[/\\][a-z_]{3,}\.py", Path("out/model.onnx").read_bytes())
    session = onnxruntime.InferenceSession("out/model.onnx")
    described = json.loads(session.get_modelmeta().custom_metadata_map["ctprep"])
    assert ctprep.Params(**described["preprocessing"]) == run.params
    model, store = train.load(run), ctprep.open(findings_store)
    drawing = {key: described["input"][key] for key in ("sampler", "slices", "seed", "size")}
    (raw,) = ctprep.RawScans(findings_store.with_name("data") / "s0.nii", run.params)
    slices, _ = train.ScanDataset([raw], training=False, **drawing)[0]
    assert torch.equal(slices.float(), model.read(store["s0.nii"]))
    assert isinstance(model, nn.Module) and not model.training
    for row in predict.predict(run, store=findings_store, split="val").rows[:4]:
        slices = model.read(store[row["scan"]])
        expected = [row[f"p_{output}"] for output in described["outputs"]]
        np.testing.assert_allclose(
            session.run(None, {"slices": slices.numpy()})[0], expected, atol=1e-4
        )
        np.testing.assert_allclose(model(slices).detach(), expected, atol=1e-5)


def test_a_network_that_has_changed_under_its_name_is_refused(findings_store):
    constant = torch.tensor([0.5])

    def network(channels, outputs, layer=2, instead=None):
        layers = tiny(channels, outputs)
        layers.register_buffer("constant", constant)
        layers[layer] = instead or layers[layer]
        return layers

    fit(network, findings_store, "run", **SMALL | {"epochs": 1})
    other_function = partial(network, instead=nn.GELU())
    other_dropout = partial(network, layer=3, instead=nn.Dropout(0.5))
    for changed in (other_function, other_dropout):
        with pytest.raises(CtprepError, match="network has changed"):
            fit(changed, findings_store, "run", **SMALL | {"epochs": 1})
    with pytest.raises(CtprepError, match="does not build the network"):
        train.load("run", model=other_function)
    train.load("run", model=other_dropout)
    assert constant == 0.5
