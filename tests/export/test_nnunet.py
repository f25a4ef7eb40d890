import json
import os
from pathlib import Path

import numpy as np
from exports import block, export, rows, scans_with, visible, voxels
from helpers import table

NNUNET = ("--format", "nnunet")


def document(name):
    return json.loads(Path("out", name).read_text("utf-8"))


def places():
    return {scan: row["file"].split("/")[0] for scan, row in rows().items()}


def folds():
    ids = {row["name"]: scan for scan, row in rows().items()}
    return [
        ["".join(ids[name] for name in fold[side]) for side in ("train", "val")]
        for fold in document("splits_final.json")
    ]


def label_map(scan):
    return voxels("out/" + rows()[scan]["label_map"])


def test_splits_and_patients_decide_who_trains():
    scans = ["a,train,1", "b,train,2", "c,val,2", "d,val,3", "e,external,3", "f,test,4", "g,,5"]
    table("l.csv", "scan,split,patient", *scans)
    scans_with({name: {"m": block()} for name in "abcdef"} | {"g": {}}, labels="l.csv")
    output = export(*NNUNET)
    assert places() == dict.fromkeys("ac", "imagesTr") | dict.fromkeys("efg", "imagesTs")
    assert folds() == [["a", "c"]] * 5
    assert "(b.nii, d.nii): left out" in output and "(g.nii): a mask is missing" in output
    assert "Train only fold 0;" in output
    assert document("dataset.json") == {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, "m": 1},
        "numTraining": 2,
        "file_ending": ".nii.gz",
    }
    export(*NNUNET, "--missing-as-empty")
    assert folds() == [["ag", "c"]] * 5 and not label_map("g").any()

    scans_with({}, labels=table("l.csv", "scan,split,patient", "a,test,1", *scans[1:]))
    export(*NNUNET)
    export(*NNUNET, out="fresh")
    assert visible("out") == visible("fresh") and len(os.listdir("out/labelsTr")) == 1


def test_five_folds_keep_each_patient_on_one_side():
    table("l.csv", "scan,patient", *(f"{scan},p{n % 6}" for n, scan in enumerate("abcdefgh")))
    scans_with({name: {"m": block()} for name in "abcdefgh"}, labels="l.csv")
    export(*NNUNET)
    validating = [val for _, val in folds()]
    assert sorted(map(len, validating)) == [1, 1, 2, 2, 2] and {"ag", "bh"} < set(validating)
    assert sorted("".join(validating)) == list("abcdefgh")
    assert all(sorted(train + val) == list("abcdefgh") for train, val in folds())
    assert all(rows()[val[0]]["fold"] == str(n) for n, val in enumerate(validating))


def test_labels_are_consecutive_and_overlaps_need_an_order():
    low, middle = slice(10, 12), slice(8, 11)
    scans_with(
        {
            "a": {"lobes": block(10) + block(30, low), "ignore": block(1, slice(14, 16))},
            "b": {"lobes": block(30), "ignore": block(255, middle)},
        }
    )
    assert "--mask ignore --mask lobes" in export(*NNUNET, status=1)
    assert list(rows()) == ["a"] and len(os.listdir("out/imagesTr")) == 1
    assert list(document("dataset.json")["labels"]) == [
        "background",
        "ignore_",
        "lobes_10",
        "lobes_30",
    ]
    expected = block(1, slice(14, 16)) + block(2) + block(3, low)
    np.testing.assert_array_equal(label_map("a"), expected)

    export(*NNUNET, "--mask", "lobes", "--mask", "ignore")
    np.testing.assert_array_equal(label_map("b"), block(2, slice(5, 8)) + block(3, middle))
    assert label_map("a")[1, 5, 4] == 1


def test_cases_from_elsewhere_are_refused():
    scans_with({"a": {"m": block()}})
    assert "Train only the fold `all`" in export(*NNUNET)
    Path("out/imagesTr/old_0000.nii.gz").touch()
    assert "old_0000.nii.gz" in export(*NNUNET, "--overwrite", status=2)
