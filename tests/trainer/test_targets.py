"""Any column as the target, and several yes/no columns at once."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from findings import FINDINGS, QUICK, chest, save_nifti
from helpers import TINY, crop, flags, invoke, read_csv, table
from hypothesis import given, settings, strategies as st
from sklearn import metrics as sk

import ctprep
from ctprep import CtprepError
from train import e2d, evaluate, explain, fit, load, predict
from train.data.classes import Classes
from train.data.split import make_split
from train.data.stratify import deal_patients
from train.data.targets import find_targets, mixed_columns, read_labels, refuse_lists
from train.engine.step import class_weights, weighted_loss
from train.models.build import build_model
from train.models.gradcam import grad_cam_pp
from train.models.settings import recipe
from train.runs.record import Run
from train.scoring.scores import LabelledPredictions
from train.scoring.summary import groups_by, summarise
from train.scoring.tables import describe

TARGETS = sorted([*FINDINGS, "Noise"])


@pytest.fixture(scope="module")
def run(findings_store, built_once):
    def build(folder):
        options = TINY | QUICK | {"epochs": 20, "lr": 3e-3}
        fit("e2d", findings_store, folder, target="*", **options)

    return Run.open(built_once("findings-run", build))


def test_one_run_learns_three_findings_and_not_the_noise(run):
    scores = {name: target["scan_auc"] for name, target in run.metrics["targets"].items()}
    assert list(scores) == TARGETS == list(run.settings.target)
    assert min(scores[name] for name in FINDINGS) >= 0.9 and scores["Noise"] < 0.8
    assert run.metrics["scan_auc"] == pytest.approx(np.mean(list(scores.values())))


def test_scores_equal_scikit_learns_without_the_blanks(run, findings_store):
    cells = {row["scan"]: row for row in read_csv(findings_store.with_name("labels.csv"))}
    rows = read_csv(run.folder / "predictions.csv")
    for name, found in run.metrics["targets"].items():
        answers = [(cells[Path(row["scan"]).stem][name], float(row[f"p_{name}"])) for row in rows]
        known = [(cell in ("1", "Yes"), p) for cell, p in answers if cell not in ("", "NA")]
        truth, p = np.transpose(known)
        assert found["scans"] == len(known) < len(rows)
        assert [found["scan_auc"], found["scan_f1"], found["sensitivity"]] == pytest.approx(
            [
                sk.roc_auc_score(truth, p),
                sk.f1_score(truth, p >= 0.5, average="macro"),
                sk.recall_score(truth, p >= 0.5),
            ]
        )


def test_predict_evaluate_and_explain_follow_the_targets(run, findings_store):
    rows = predict.predict(run, store=findings_store, split="val").rows
    for row, validated in zip(rows, read_csv(run.folder / "predictions.csv"), strict=True):
        for name in TARGETS:
            assert row[f"p_{name}"] == pytest.approx(float(validated[f"p_{name}"]), abs=1e-5)

    arguments = (run.folder, "--store", findings_store, "--split", "val")
    told = invoke(evaluate.main, *arguments, "--by", "Sex", "--by", "age").stdout
    assert "By target" in told and "By sex" in told
    summary = json.loads(Path("evaluation/metrics.json").read_text("utf-8"))
    assert summary["scan_auc"] == pytest.approx(run.metrics["scan_auc"]) and not summary["warnings"]
    assert [group["scans"] for group in summary["by"]["age"].values()] == [8] * 4
    men = summary["by"]["sex"]["M"]
    assert men["scan_f1"] == pytest.approx(np.mean([t["scan_f1"] for t in men["targets"].values()]))
    store = ctprep.open(findings_store)
    women = [
        (store[row["scan"]].value("Noise") == "1", row["p_Noise"])
        for row in rows
        if store[row["scan"]].value("sex") == "F"
        and store[row["scan"]].value("Noise") in ("0", "1")
    ]
    found = summary["by"]["sex"]["F"]["targets"]["Noise"]["scan_auc"]
    assert found == pytest.approx(sk.roc_auc_score(*np.transpose(women)))
    assert "no column 'ward'" in invoke(evaluate.main, *arguments, "--by", "ward", status=2).stderr

    first, second = (explain.explain(run, "s67", target=t)[0] for t in ("effusion", "Air trapping"))
    assert first.probability == pytest.approx(rows[3]["p_Effusion"], abs=1e-5)
    assert second.target == "Air trapping"
    assert second.probability == pytest.approx(rows[3]["p_Air trapping"], abs=1e-5)
    with pytest.raises(CtprepError, match="--target takes Air trapping, Effusion"):
        explain.explain(run, "s67", target="Nodule")


@pytest.mark.parametrize("name", ["ctnet", "baseline"])
def test_the_other_models_take_several_targets_and_windows(findings_store, name):
    options = TINY | QUICK | {"hu_window": ["lung", (-160, 240)], "batch": 16}
    run = fit(name, findings_store, target=FINDINGS[:2], **options)
    row = predict.predict(run, store=findings_store, split="val").rows[0]
    validated = read_csv(run.folder / "predictions.csv")[0]
    assert row["p_Effusion"] == pytest.approx(float(validated["p_Effusion"]), abs=1e-5)
    assert row["p_Effusion"] + row["p_Air trapping"] != pytest.approx(1, abs=1e-5)  # no softmax


def test_a_targets_heat_map_ignores_the_other_targets():
    torch.manual_seed(0)
    model = build_model(
        replace(recipe("e2d"), **TINY | {"size": 64, "target": ["a", "b"]}), 2
    ).eval()
    pixels = torch.tensor(chest(0)).clamp(0, 255)
    before = [grad_cam_pp(model, pixels, target) for target in (0, 1)]
    model.head[1].weight.data[1] *= -1
    assert torch.equal(grad_cam_pp(model, pixels, 0), before[0])
    assert not torch.equal(grad_cam_pp(model, pixels, 1), before[1])


def test_a_blank_adds_nothing_to_the_loss():
    labels = np.array([[1, -1], [0, 1], [0, 0], [0, -1]])
    logits = torch.zeros(4, 2, requires_grad=True)
    weighted_loss(logits, torch.tensor(labels), class_weights(labels)).backward()
    expected = torch.tensor([[-2, 0], [2 / 3, -1], [2 / 3, 1], [2 / 3, 0]]) / 16
    torch.testing.assert_close(logits.grad, expected)


@pytest.mark.plots
def test_ct_rates_table_trains_as_it_is(shared):
    labels = shared / "tables" / "ct-rate-labels.csv"
    header, *rows = csv.reader(labels.read_text("utf-8").splitlines())
    for seed, (name, *_) in enumerate(rows):
        save_nifti(Path("data", *(name.rsplit("_", n)[0] for n in (2, 1)), name), chest(seed))
    crop(labels=labels, layout="{patient}/*/{scan}", k=1)
    arguments = (*flags(TINY), "--keep-flagged", "--out", "run")
    assert "--target '*'" in invoke(e2d.main, *arguments, status=2).stderr
    told = invoke(e2d.main, *arguments, "--target", "*").stdout
    run = Run.open("run")
    assert list(run.metrics["targets"]) == sorted(header[1:])
    for name, found in run.metrics["targets"].items():
        patients = {row[0].split("_")[1] for row in rows if row[header.index(name)] == "1"}
        assert (found["scan_auc"] is not None) == (len(patients) > 1), name
    assert "undefined" in told

    held_out = [row["scan"] for row in read_csv("run/predictions.csv")]
    assert [
        row["scan"] for row in predict.predict(run, store="data.zarr", split="val").rows
    ] == held_out
    assert evaluate.evaluate(run, split="val")["scans"] == len(held_out)
    other = Run.open("run")
    other.split_rows[:] = [row for row in other.split_rows if row["scan"] != held_out[0]]
    with pytest.raises(CtprepError, match="held out different patients"):
        predict.predict([run, other], store="data.zarr", split="val")


@pytest.mark.plots
def test_one_column_of_three_classes(findings_store):
    run = fit("e2d", findings_store, target="Grade", **TINY | QUICK)
    summary = evaluate.evaluate(run, findings_store, "val")
    assert (summary["target"], list(summary["per_class"])) == ("grade", ["a", "b", "c"])
    assert "Each class against the rest" in describe(summary) and not summary["warnings"]
    assert explain.explain(run, "s70", target="B")[0].target == "b"
    for targets, message in ((["grade", "Noise"], "'grade' holds 'a'"), ("size", "no column")):
        with pytest.raises(CtprepError, match=message):
            fit("e2d", findings_store, target=targets, **TINY)


def test_cells_are_read_as_a_label_column_is():
    for n in range(3):
        save_nifti(f"data/s{n}.nii", chest(n))
    rows = ["scan,signs,dashes,numbers,grade", "s0,+,1.0,TRUE,0", "s1,-,-,n/a,1", "s2,,0,no,2"]
    crop(labels=table("labels.csv", *rows))
    assert list(read_labels(ctprep.open(), ["signs", "dashes", "numbers"]).values()) == [
        ("positive", "positive", "positive"),
        ("negative", None, None),
        (None, "negative", "negative"),
    ]
    assert find_targets(ctprep.open(), ["*"]) == ("dashes", "numbers", "signs")
    assert mixed_columns(ctprep.open()) == ["grade"]
    assert list(read_labels(ctprep.open(), ["grade"]).values()) == [("0",), ("1",), ("2",)]


def test_a_column_is_never_read_from_one_with_a_like_name():
    for n in range(4):
        save_nifti(f"data/s{n}.nii", chest(n))
    header = "scan,label,diagnosis,Nodule <3mm,Nodule >3mm,centre,site,Air trapping"
    first = table("first.csv", header, "s0,covid,,1,,A,,1", "s1,covid,0,1,0,A,M,0")
    second = table("second.csv", "scan,centre,site,air_trapping", "s2,B,m,1", "s3,B,NA,0")
    crop(labels=[first, second])
    store = ctprep.open()
    targets = find_targets(store, ["diagnosis", "nodule >3mm"])
    assert read_labels(store, targets) == {"s1.nii": ("negative", "negative")}
    targets = find_targets(store, ["*"])
    assert len(targets) == 5 and len(read_labels(store, targets[:1])) == 4  # both tables' spellings
    groups = groups_by(list(store), "site", quarters=True)
    assert {name: members.tolist() for name, members in groups.items()} == {
        "m": [False, True, True, False],
        "(blank)": [True, False, False, True],
    }


def test_another_stores_cells_are_read_as_the_run_learned_them(run, findings_store):
    for n in range(4):
        save_nifti(f"data/s{n}.nii", chest(200 + n, effusion=n % 2))
    rows = [f"s{n},{n % 2},{n % 2},{(1, -1)[n % 2]}" for n in range(4)]
    labels = table("labels.csv", "scan,effusion,grade,sure", *rows)
    crop(labels=labels, **ctprep.open(findings_store).params.to_dict())
    summary = evaluate.evaluate(run, split="all")
    assert summary["scan_auc"] == summary["targets"]["Effusion"]["scan_auc"] == 1
    assert "no such column: Air trapping, Noise" in summary["warnings"][0]
    store = ctprep.open()
    assert [*read_labels(store, ["grade"], ("0", "1", "2")).values()] == [("0",), ("1",)] * 2
    assert mixed_columns(store) == ["sure"]


def test_numbers_are_said_to_be_classes(findings_store):
    with pytest.raises(CtprepError, match=r"limit of 50 classes(?s:.*)'age' is a class of its own"):
        make_split(
            ctprep.open(findings_store), replace(recipe("e2d"), target="age", keep_flagged=True)
        )


def test_runs_average_whatever_the_order_of_their_targets(run, findings_store):
    backwards = tuple(TARGETS[::-1])
    other = replace(run, classes=replace(run.classes, targets=backwards))
    alone, both = (
        predict.predict(runs, store=findings_store, split="val").rows[1]
        for runs in (run, [run, other])
    )
    for name, mirrored in zip(TARGETS, backwards, strict=True):
        mean = (alone[f"p_{name}"] + alone[f"p_{mirrored}"]) / 2
        assert both[f"p_{name}"] == pytest.approx(mean)


def test_a_loaded_model_refuses_a_batch_of_scans(run):
    for shape in ((2, 2, 32, 32), (2, 64, 64)):
        with pytest.raises(CtprepError, match="one scan at a time"):
            load(run)(torch.zeros(shape))


def test_the_positive_class_is_named_as_the_table_spells_it():
    assert Classes.among([("negative",), ("positive",)], ("alive",), "0").positive == "negative"


def test_cells_that_list_findings_are_refused():
    for names in (["emphysema|atelectasis", "none"], ["a; b", "c"], ["a", "a, b", "b"]):
        with pytest.raises(CtprepError, match="several findings in one cell"):
            Classes.among([(name,) for name in names], ("findings",), None)
    refuse_lists(["carcinoma", "carcinoma, nos", "her2+"], "histology")


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([(0.2, 0.8), (1 / 3,) * 3]))
def test_rare_findings_reach_every_part(seed, shares):
    rng = np.random.default_rng(seed)
    present = np.zeros((60, 7), bool)
    for column, count in enumerate([1, len(shares), len(shares), 4, 6, 15, 30]):
        present[rng.choice(60, count, replace=False), column] = True
    labels = {n: tuple("yes" if p else "no" for p in row) for n, row in enumerate(present)}
    scans = [SimpleNamespace(id=n) for n in labels]
    dealt = deal_patients(scans, {n: n for n in labels}, labels, shares, seed)
    parts = np.array([dealt[n] for n in labels])
    for part, share in enumerate(shares):
        assert present[parts == part, 1:].any(axis=0).all()
        assert abs((parts == part).sum() - 60 * share) <= 4
    assert shares[parts[present[:, 0]].item()] == max(shares)


def test_a_target_without_a_yes_is_undefined_and_raises_no_mean():
    classes = Classes(("negative", "positive"), "positive", ("common", "absent"))
    truth = np.array([[1, 0], [0, 0], [1, -1], [0, 0]])
    rows = [np.array([[p, 0.1]]) for p in (0.9, 0.8, 0.3, 0.2)]
    scans = [SimpleNamespace(value={"centre": ""}.get)] * 4
    summary = summarise(LabelledPredictions(scans, classes, truth, rows, False), list("abcd"))
    absent = summary["targets"]["absent"]
    assert [absent[name] for name in ("scan_auc", "scan_f1", "sensitivity")] == [None] * 3
    assert (summary["scan_auc"], summary["scan_f1"], absent["specificity"]) == (0.75, 0.5, 1)
    assert "a no for absent" in describe(summary | {"data": "Test", "chose_checkpoint": True})
