"""Who trains and who validates."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TINY, crop, cropped, read_csv, write_stack
from hypothesis import given, settings, strategies as st

import ctprep
from ctprep import CtprepError
from ctprep.phantom import Phantom
from train import fit
from train.data.split import make_split
from train.models.settings import recipe


def store_of(*rows):
    """A store with a distinct scan for each row of label, split and patient."""
    for number in range(len(rows)):
        if not Path(f"data/s{number}").exists():
            write_stack(
                f"data/s{number}", Phantom(number, positive=False, slices=5, size=96).volume()
            )
    lines = [f"s{number},{row}" for number, row in enumerate(rows)]
    Path("labels.csv").write_text("\n".join(["scan,label,split,patient", *lines]))
    return cropped(labels="labels.csv")


def split(store, **changes):
    return make_split(store, replace(recipe("e2d"), **changes))


def ids(scans):
    return [scan.id for scan in scans]


def test_a_patient_in_validation_or_test_does_not_train():
    found = split(
        store_of(
            *("1,train,a", "0,train,b", "1,train,c", "0,train,d", ",train,e"),
            *("1,val,c", "0,val,f", "0,val,g", "0,test,d", ",test,g"),
        )
    )
    assert (ids(found.folds[0].train), ids(found.folds[0].validation)) == (
        ["s0", "s1"],
        ["s5", "s6"],
    )
    assert [note.split(": ")[1] for note in found.notes] == ["s4.", "s3, s7.", "s2."]


def test_a_retired_copy_still_joins_its_patients():
    rows = ("1,train,a", "0,train,b", "1,train,c", "1,val,d", "0,val,e")
    store_of(*rows)
    shutil.copytree("data/s3", "data/s5")
    assert ids(split(store_of(*rows, "1,train,c")).folds[0].train) == ["s0", "s1"]
    shutil.rmtree("data/s5")
    store = cropped()
    assert list(store.retired) == ["s5"]
    assert ids(split(store).folds[0].train) == ["s0", "s1"]
    groups = ctprep.patient_groups(store)  # by which `export` makes its folds
    assert groups["s2"] == groups["s3"] and "s5" not in groups
    found = [(each.kind, each.scans) for each in ctprep.check(store)]
    assert ("split-leak", ["s2", "s3"]) in found and "duplicate" not in dict(found)


@settings(max_examples=25)
@given(st.permutations(range(24)), st.integers(0, 99), st.sampled_from([None, 2, 5]))
def test_held_out_patients_are_grouped_and_stratified(order, seed, folds):
    store = store_of(*(f"{n % 2},,p{n % 16}" for n in order))
    parts = split(store, seed=seed, folds=folds).folds
    for part in parts:
        assert not {s.patient for s in part.train} & {s.patient for s in part.validation}
        assert len(part.train) + len(part.validation) == 24
        for label in ("positive", "negative"):
            held = sum(scan.label == label for scan in part.validation)
            assert held and abs(held - 12 / (folds or 5)) <= 1.6
    if folds:
        assert sorted(i for part in parts for i in ids(part.validation)) == sorted(ids(store))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([",train,a", "1,test,b"], "no labelled scan"),
        (["1,,a", "1,,b", "1,,c"], "needs two classes"),
        (["1,,a", "0,,a", "1,,a", "0,,a"], "has 1 patient"),
        (["1,train,a", "0,train,b", "1,val,c"], "all of one class"),
        (["1,val,a", "0,val,b"], "no scan is left"),
        (["sick,,a", "well,,b", "sick,,c", "well,,d"], "--positive"),
    ],
)
def test_a_store_that_cannot_train_says_why(rows, message):
    with pytest.raises(CtprepError, match=message):
        split(store_of(*rows))


def test_the_named_positive_class_comes_last():
    store = store_of("Sick,,a", "well,,b", "sick,,c", "well,,d")
    assert split(store, positive="Sick").classes.names == ("well", "sick")
    with pytest.raises(CtprepError, match="not among"):
        split(store, positive="ill")


@pytest.mark.parametrize("name", ["e2d", "ctnet", "baseline"])
def test_three_classes_train(name):
    store_of(*(f"{'xyz'[n % 3]},," for n in range(9)))
    assert fit(name, out="run", device="cpu", **TINY).metrics["classes"] == ["x", "y", "z"]
    for row in read_csv("run/predictions.csv"):
        each = {label: float(row[f"p_{label}"]) for label in "xyz"}
        assert float(row["probability"]) == each[row["label"]] == max(each.values())


def test_a_run_is_not_resumed_on_other_labels():
    store_of("1,,a", "0,,b", "1,,c", "0,,d")
    fit("e2d", out="run", device="cpu", **TINY)
    store_of("0,,a", "1,,b", "1,,c", "0,,d")
    with pytest.raises(CtprepError, match="scans or labels"):
        fit("e2d", out="run", device="cpu", **TINY)
    assert crop().cropped == 0
