"""Prediction, evaluation and explanation with trained runs."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from dicom_files import hounsfield, save, series
from helpers import TINY, crop, invoke, read_csv, write_stack
from PIL import Image
from pytorch_grad_cam import GradCAMPlusPlus
from safetensors.torch import save_file

import ctprep
from ctprep import CtprepError
from ctprep.phantom import Phantom, write_dataset
from ctprep.sources.images import Stack
from train import ablate, evaluate, explain, fit, predict
from train.ensemble import Ensemble
from train.models.gradcam import grad_cam_pp
from train.runs.checkpoints import load_checkpoint
from train.runs.record import Run

SCAN = "val/covid/ct_scan_0"


@pytest.fixture(scope="module")
def runs(phantom_store, built_once):
    options = TINY | {"device": "cpu", "size": 64, "slices": 3}

    def build(root):
        fit("e2d", phantom_store, root / "e2d", **options | {"lr": 2e-3, "epochs": 3})
        fit("ctnet", phantom_store, root / "ctnet", **options)
        fit("baseline", phantom_store, root / "baseline", **options | {"slices": None})
        fit("e2d", phantom_store, root / "folds", **options | {"folds": 2, "epochs": 3, "lr": 0.01})

    root = built_once("runs", build)
    return {name: Run.open(root / name) for name in ("e2d", "ctnet", "baseline", "folds")}


@pytest.fixture
def source(phantom_store):
    return phantom_store.with_name("data")


def by_scan(runs, **options):
    return {row["scan"]: row["probability"] for row in predict.predict(runs, **options).rows}


@pytest.mark.parametrize("name", ["e2d", "ctnet", "baseline"])
def test_a_probability_is_the_same_by_every_route(runs, phantom_store, source, name):
    run = runs[name]
    stored = by_scan(run, store=phantom_store)
    assert len(stored) == 64 and np.ptp(list(stored.values())) > 1e-4
    assert by_scan(run, source=source) == pytest.approx(stored, abs=1e-6)
    assert by_scan(run, source=source / SCAN) == pytest.approx(
        {"ct_scan_0": stored[SCAN]}, abs=1e-6
    )
    for row in read_csv(run.folder / "predictions.csv"):
        assert float(row["probability"]) == pytest.approx(stored[row["scan"]], abs=1e-5)


def test_ensembles_average_checkpoints_and_then_runs(runs, phantom_store):
    def of(runs, *checkpoints):
        return by_scan(Ensemble(runs, checkpoints=checkpoints), store=phantom_store, split="val")[
            SCAN
        ]

    folds = [runs["folds"].folder / f"fold-{i}" for i in range(2)]
    members = [of(fold, name) for fold in folds for name in ("best-auc", "best-f1")]
    assert of(runs["folds"]) == pytest.approx(np.mean(members)) and np.ptp(members) > 1e-4
    assert of([runs["folds"], runs["ctnet"]]) == pytest.approx(
        (np.mean(members) + of(runs["ctnet"])) / 2
    )


def test_an_ensemble_decodes_each_slice_once(runs, source, monkeypatch):
    loaded, load = [], Stack.load
    monkeypatch.setattr(
        Stack, "load", lambda stack, index: loaded.append(index) or load(stack, index)
    )
    predict.predict(list(runs.values()), source=source / SCAN)
    assert sorted(loaded) == list(range(len(list((source / SCAN).iterdir()))))


def test_runs_cropped_differently_join_on_raw_scans_only(runs, source):
    crop(source, k=3, size=64)
    other = fit("e2d", out="other", device="cpu", **TINY)
    with pytest.raises(CtprepError, match="k is 3, not 1"):
        predict.predict(runs["e2d"], store="data.zarr")
    first, second, both = (
        by_scan(chosen, source=source / SCAN)["ct_scan_0"]
        for chosen in (runs["e2d"], other, [runs["e2d"], other])
    )
    assert both == pytest.approx((first + second) / 2)


def test_the_command_writes_the_challenges_files_and_lists_failures(runs, source):
    shutil.copytree(source / "test", "test")
    Path("test/ct_scan_3/2.jpg").write_bytes(b"")
    arguments = (runs["e2d"].folder, "--source", "test", "--challenge")
    assert "ct_scan_3/2.jpg is empty" in invoke(predict.main, *arguments, status=1).stderr
    rows = read_csv("predictions/predictions.csv")
    assert [row["scan"] for row in rows] == [f"ct_scan_{i}" for i in range(8) if i != 3]
    assert [row["scan"] for row in read_csv("predictions/failures.csv")] == ["ct_scan_3"]
    for name, positive in (("covid", True), ("non-covid", False)):
        expected = [row["scan"] for row in rows if (float(row["probability"]) >= 0.5) == positive]
        assert Path(f"predictions/{name}.csv").read_text("utf-8").split() == expected

    invoke(predict.main, *arguments[:3], "--skip-bad-slices")
    assert [path.name for path in Path("predictions").glob("*.csv")] == ["predictions.csv"]


def test_a_damaged_stored_scan_gets_no_probability(runs, phantom_store):
    shutil.copytree(phantom_store, "data.zarr")
    Path(ctprep.open()[SCAN].path, "0/c.0.0.0").unlink()
    result = predict.predict(runs["e2d"], store="data.zarr", split="val")
    assert len(result.rows) == 15 and [failure.scan for failure in result.failures] == [SCAN]


def test_wrong_calls_are_explained(runs, phantom_store):
    run, store = runs["e2d"].folder, ("--store", phantom_store)
    for arguments, message in [
        (("absent", *store), "not a finished run"),
        ((run, *store, "--out", run), "is a run"),
        ((run, *store, "--challenge"), "several scans are called"),
        ((run, *store, "--split", "extra"), "test or train or val or all"),
    ]:
        assert message in invoke(predict.main, *arguments, status=2).stderr
    assert "has a label" in invoke(evaluate.main, run, *store, status=2).stderr
    assert "no scan 'x'" in invoke(explain.main, run, "--scan", "x", status=2).stderr


def test_a_damaged_or_newer_run_is_refused(runs, phantom_store):
    shutil.copytree(runs["e2d"].folder, "run")
    torch.save({"weight": torch.zeros(1)}, "run/best-auc.safetensors")  # a pickle is never loaded
    with pytest.raises(CtprepError, match="damaged"):
        predict.predict("run", store=phantom_store)
    Path("run/settings.json").write_text('{"format": 99}')
    with pytest.raises(CtprepError, match="format version 99"):
        predict.predict("run", store=phantom_store)


def test_evaluation_says_which_scans_chose_the_checkpoint(runs, phantom_store):
    single = evaluate.evaluate(runs["e2d"], phantom_store, "val")
    assert single["chose_checkpoint"] and single["scan_f1"] == runs["e2d"].metrics["scan_f1"]
    result = invoke(
        evaluate.main, runs["folds"].folder, "--store", phantom_store, "--split", "Validation"
    )
    assert "played no part" in result.stdout
    assert json.loads(Path("evaluation/metrics.json").read_text("utf-8"))["scans"] == 16


def test_evaluation_refuses_patients_seen_in_training_under_any_name(runs, phantom_store, source):
    with pytest.raises(CtprepError, match="seen in training"):
        evaluate.evaluate(runs["folds"], phantom_store, "train")
    write_dataset("data", scans=6, slices=6, size=128, seed=7, jobs=1)  # the same ids, other people
    crop(size=64, k=1)
    assert not evaluate.evaluate(runs["e2d"], split="all")["chose_checkpoint"]
    shutil.copytree(source / "train/covid/ct_scan_4", "data/test/covid/renamed")
    crop(size=64, k=1)
    with pytest.raises(CtprepError, match="test/covid/renamed"):
        evaluate.evaluate(runs["e2d"], split="all")
    assert evaluate.evaluate(runs["e2d"], split="all", skip_seen=True)["scans"] == 6


def test_grad_cam_equals_the_reference_library(runs, phantom_store):
    model = runs["e2d"].load_model("last", torch.device("cpu"))
    pixels = runs["e2d"].input.read(ctprep.open(phantom_store)[SCAN])
    reference = GradCAMPlusPlus(model, [model.backbone.layer4])
    expected = reference(model.arrange(pixels).float(), [lambda logits: 1e3 * logits[1]] * 3)
    model.head[1].weight.data *= 1e3  # as the library's epsilon swamps small gradients
    np.testing.assert_allclose(grad_cam_pp(model, pixels, 1), expected, atol=0.01)


def test_explanations_map_back_onto_the_source(runs, source):
    found = explain.explain(list(runs.values()), SCAN)
    for one in found:
        number, (top, bottom, left, right) = one.slices[-1], one.boxes[-1]
        np.testing.assert_array_equal(one.sources[-1], Image.open(source / SCAN / f"{number}.jpg"))
        heat = one.heat_on_source(-1)
        assert heat[top:bottom, left:right].sum() == pytest.approx(heat.sum())
    assert found[0].probability == pytest.approx(
        by_scan(runs["e2d"], source=source / SCAN)["ct_scan_0"], abs=1e-5
    )
    invoke(explain.main, runs["e2d"].folder, runs["ctnet"].folder, "--scan", SCAN)
    assert np.asarray(Image.open("explanation.png")).std() > 20


def test_the_ablation_builds_its_tables_and_resumes():
    write_dataset("data", scans=6, slices=6, size=96, jobs=1)
    small = ("--backbone", "test_resnet", "--weights", "none", "--size", 32, "--store-size", 32)
    arguments = ("data", *small, "--epochs", 1, "--epochs", "ctnet=2", "--seeds", 1)
    text = invoke(ablate.main, *arguments).stdout
    assert text.count("Phantom result: Scan F1") == 3 and text.count("Published: Scan F1") == 3
    score = json.loads(
        Path("ablation/runs/e2d-whole-random-16-seed0/metrics.json").read_text("utf-8")
    )
    assert (
        f"| Neither step | {100 * score['slice_f1']:.2f} | {100 * score['scan_f1']:.2f} | 80.41 |"
        in text
    )
    assert ctprep.open("ablation/stores/whole.zarr").params.alpha == 1

    again = invoke(ablate.main, *arguments, "--table", "ctnet", "--seeds", 2, "--format", "latex")
    assert again.stderr.count("finished already") == 6 and r"$\pm$" in again.stdout
    assert len(read_csv("ablation/runs/ctnet-whole-fc-seed1/history.csv")) == 2


def test_evaluation_knows_patients_in_another_store_by_header_and_by_name():
    def store(name, first_seed, id_prefix):
        for n in range(4):
            datasets = series(
                hounsfield(first_seed + n), study=first_seed + n, PatientID=f"{id_prefix}{n}"
            )
            save(f"{name}/s{n}", datasets)
        Path("labels.csv").write_text(
            "scan,label,patient\n" + "\n".join(f"s{n},{n % 2},p{n}" for n in range(4))
        )
        crop(name, f"{name}.zarr", labels="labels.csv")
        return f"{name}.zarr"

    run = fit("e2d", store("first", 0, "H"), device="cpu", **TINY)
    same_people, others = store("again", 10, "H"), store("others", 20, "K")
    for refused, other_patients in ((same_people, True), (others, False)):
        with pytest.raises(CtprepError, match="seen in training"):
            evaluate.evaluate(run, refused, "all", other_patients=other_patients)
    assert evaluate.evaluate(run, others, "all", other_patients=True)["scans"] == 4


def test_commands_remove_and_replace_only_what_they_wrote(runs, source, phantom_store):
    run = runs["e2d"].folder
    predicting = (predict.main, run, "--source", source / SCAN, "--out", ".")
    for name in ("covid.csv", "failures.csv"):
        Path(name).write_text("mine")
    invoke(*predicting)
    assert "--overwrite" in invoke(*predicting, "--challenge", status=2).stderr
    assert Path("covid.csv").read_text("utf-8") == Path("failures.csv").read_text() == "mine"

    for name, *command in [
        ("predictions.csv", *predicting),
        ("roc.png", evaluate.main, run, "--store", phantom_store, "--split", "val", "--out", "."),
        ("explanation.png", explain.main, run, "--scan", SCAN),
    ]:
        Path(name).write_text("mine")
        assert name in invoke(*command, status=2).stderr and Path(name).read_text("utf-8") == "mine"
        invoke(*command, "--overwrite")
        assert Path(name).read_bytes() != b"mine"
    Path("tables.md").write_text("mine")
    assert "tables.md" in invoke(ablate.main, source, "--out", ".", status=2).stderr


def zero_the_second_half(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def test_a_checkpoint_with_one_wrong_bit_or_a_lost_half_is_refused(runs, phantom_store):
    shutil.copytree(runs["e2d"].folder, "run")
    path = Path("run/best-auc.safetensors")
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    for damage in (lambda: path.write_bytes(data), lambda: zero_the_second_half(path)):
        damage()
        with pytest.raises(CtprepError, match="fails its checksum"):
            predict.predict("run", store=phantom_store)


@pytest.mark.parametrize(
    ("weight", "value"), [("backbone.bn1.running_var", -1), ("head.1.bias", -torch.inf)]
)
def test_nothing_is_scored_from_values_that_are_not_finite(runs, phantom_store, weight, value):
    shutil.copytree(runs["e2d"].folder, "run")
    path = Path("run/best-auc.safetensors")
    weights = load_checkpoint(path).weights
    weights[weight].fill_(value)
    save_file(weights, path, {"ctprep": "{}"})  # without a checksum, as in format 1
    for call in (
        lambda: predict.predict("run", store=phantom_store),
        lambda: evaluate.evaluate("run", phantom_store, "val"),
        lambda: explain.explain("run", SCAN),
    ):
        with pytest.raises(CtprepError, match="not finite"):
            call()


def test_flagged_scans_are_marked_and_unfit_ones_get_no_label(runs):
    volume = Phantom(3, positive=True, slices=96, size=96).volume()
    write_stack("data/blank", np.zeros_like(volume[:12]))
    write_stack("data/coronal", np.ascontiguousarray(volume.transpose(1, 0, 2)[::4]))
    write_stack("data/sound", volume[::8])
    (write_stack("data/torn", volume[::8]) / "3.png").write_bytes(b"")
    arguments = (runs["e2d"].folder, "--source", "data", "--skip-bad-slices", "--challenge")
    told = invoke(predict.main, *arguments).stderr
    rows = {row["scan"]: row for row in read_csv("predictions/predictions.csv")}
    assert [name for name, row in rows.items() if not row["label"]] == ["blank", "coronal"]
    for name, flag in (("blank", "no-lung"), ("coronal", "non-axial"), ("torn", "skipped-slices")):
        assert flag in rows[name]["flags"].split() and f"flagged {flag}: {name}" in told
    listed = [
        Path("predictions", name).read_text("utf-8").split() for name in predict.CHALLENGE_FILES
    ]
    assert sorted(listed[0] + listed[1]) == list(rows) and "2 scans without a label" in told

    crop(size=64, k=1, skip_bad_slices=True)
    stored = predict.predict(runs["e2d"], store="data.zarr").rows
    assert [row["flags"] for row in stored] == [row["flags"] for row in rows.values()]
    lenient = replace(runs["e2d"], settings=replace(runs["e2d"].settings, keep_flagged=True))
    assert all(row["label"] for row in predict.predict(lenient, store="data.zarr").rows)


def test_input_options_reach_raw_scans_and_are_refused_with_a_store(runs, source, phantom_store):
    run = runs["e2d"].folder
    invoke(predict.main, run, "--source", source / SCAN, "--single-images")
    assert len(read_csv("predictions/predictions.csv")) == len(list((source / SCAN).iterdir()))
    refused = invoke(predict.main, run, "--store", phantom_store, "--hu-offset", 0, status=2)
    assert "--hu-offset says how to read raw scans" in refused.stderr


def test_a_threshold_is_refused_for_three_classes():
    for seed in range(6):
        write_stack(f"data/s{seed}", Phantom(seed, positive=True, slices=6, size=96).volume())
    Path("labels.csv").write_text("scan,label\n" + "".join(f"s{n},c{n % 3}\n" for n in range(6)))
    crop(labels="labels.csv", k=1)
    run = fit("e2d", device="cpu", **TINY).folder
    for command in (predict.main, evaluate.main):
        assert "two classes" in invoke(command, run, "--threshold", 0.5, status=2).stderr
    assert len(predict.predict(run, store="data.zarr").rows) == 6


def test_explain_never_searches_the_working_directory(runs, source, monkeypatch):
    shutil.copytree(source / SCAN, "data/scan")
    crop(size=64, k=1, anonymous_ids=True)
    (scan,) = ctprep.open()
    moved = replace(runs["e2d"], store=str(Path("gone.zarr").absolute()))
    with pytest.raises(CtprepError, match=r"no longer at .*gone\.zarr.*--store"):
        explain.explain(moved, scan.id)
    assert explain.explain(moved, scan.id, store="data.zarr", source="data")[0].has_source
    monkeypatch.setattr(ctprep, "RawScans", lambda *a, **k: pytest.fail("it searched"))
    assert not explain.explain(moved, scan.id, store="data.zarr")[0].has_source
