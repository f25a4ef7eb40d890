"""The index and the recipe in parts. Here the parts are made short, so that there are many."""

import glob
import json
import pickle
import warnings
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

import pytest
import zarr
from helpers import all_text, contents, crop, failing_writes, run, table
from hypothesis import given, settings, strategies as st
from people import stack

import ctprep
from ctprep.identity import Marks
from ctprep.metadata.recipe import KeptRow, KeptTable, KnownScan, Recipe, RowKey, SourceRecipe
from ctprep.stats import table1
from ctprep.store import parts
from ctprep.store.files import LocalFiles
from ctprep.store.index import Index, read_index, write_index
from ctprep.store.recipe_file import read_recipe, write_recipe
from ctprep.store.records import Entry, Root
from ctprep.store.root import write_root
from ctprep.store.verify import verify
from ctprep.support.text import natural_key


class MemoryFiles(LocalFiles):
    def __init__(self):
        self.root, self.held, self.written = "memory", {}, []

    def read(self, name):
        if name not in self.held:
            raise FileNotFoundError(name)
        return self.held[name]

    def write(self, name, parts, *, sync=False):
        self.held[name] = b"".join(parts)
        self.written.append(name)


@pytest.fixture
def short_parts(monkeypatch):
    monkeypatch.setattr(parts, "MEAN_ROWS", 3)


@pytest.fixture
def scans(short_parts):
    for number in range(8):
        stack(f"data/Roe {number}", number)
    crop(jobs=1)
    assert len(files_like("index/scans-*")) > 1 and len(files_like("recipe/rows-*")) > 1
    return [scan.entry for scan in ctprep.open()]


def files_like(pattern):
    return sorted(Path("data.zarr").glob(pattern))


def entry(scan_id, slices=4, **fields):
    return Entry(scan_id, "", slices, [8, 8], [1, 3], 0.5, 64 * slices, 100, 0.25, **fields)


def index_of(entries):
    return Index().updated({each.id: each for each in entries})


def entries_in(index):
    return [each for part in index.parts for each in part.entries]


def made_up_store(entries):
    files = LocalFiles("data.zarr")
    write_root(files, Root(ctprep.Params()))
    write_index(files, index_of(entries))
    return ctprep.open()


def recipe_of(ids):
    waiting = [(RowKey(exact=i, above=(("a",),)), KeptRow("t.csv", 1, {"age": i})) for i in ids]
    tables = {"labels": KeptTable(waiting, patient_keys={i: [i] for i in ids})}
    known = {i: KnownScan(Marks(i, 3), i, rows={"labels": [KeptRow("t.csv", 2, {})]}) for i in ids}
    sources = {"/a": SourceRecipe(known, tables=tables), "/b": SourceRecipe(tables=tables)}
    return Recipe(sources, "best", [[i, "other"] for i in ids])


# A name that is not UTF-8 reaches Python with lone surrogates in it.
IDS = st.lists(st.sampled_from([*"01aA/\né", "10", "\udce9"]), min_size=1, max_size=2).map("".join)
RUNS = st.lists(st.dictionaries(IDS, st.none() | st.integers(3, 5), max_size=30), max_size=5)


@settings(max_examples=60)
@given(RUNS)
def test_any_runs_leave_the_index_that_one_run_would_write(short_parts, runs):
    files, index, expected = MemoryFiles(), Index(), {}
    for changes in runs:
        changes = {i: slices and entry(i, slices, label=i) for i, slices in changes.items()}
        write_index(files, index.updated(changes))
        index, expected = read_index(files)[0], expected | changes
        ids = sorted((i for i in expected if expected[i]), key=natural_key)
        assert entries_in(index) == [expected[i] for i in ids]
        assert [cell for part in index.parts for cell in part.column("label")] == ids
        at_once = MemoryFiles()
        write_index(at_once, index_of(filter(None, expected.values())))
        assert at_once.held.items() <= files.held.items()


@settings(max_examples=30)
@given(st.lists(IDS, unique=True))
def test_a_recipe_comes_back_from_its_parts(short_parts, ids):
    files = MemoryFiles()
    stored = write_recipe(files, recipe_of(ids))
    assert read_recipe(files) == stored and len(stored.recipe.tables()) == 1


def test_the_stored_order_and_cuts_belong_to_the_format():
    """A writer finds a row by them, so a change to either needs a migration."""
    ids = ["1", "02", "2", "10", "A1", "a1", "a2", "a10", "a-1", "b"]
    assert [each.id for each in entries_in(index_of(map(entry, reversed(ids))))] == ids
    index = index_of(entry(f"scan-{number:06}") for number in range(3000))
    assert [len(part.entries) for part in index.parts] == [628, 1494, 878]


def test_one_more_scan_rewrites_a_few_parts_however_many_there_are(monkeypatch):
    monkeypatch.setattr(parts, "MEAN_ROWS", 16)
    files, ids = MemoryFiles(), [f"patient {number}/scan" for number in range(1000)]
    index = write_index(files, index_of(map(entry, ids)))
    saved = write_recipe(files, recipe_of(ids)).saved
    whole = sum(map(len, files.held.values()))
    files.written.clear()

    new = "patient 500/later"
    index = write_index(files, index, [new])
    assert files.written == ["index/zarr.json"]
    write_index(files, index.updated({new: entry(new)}))
    write_recipe(files, recipe_of([*ids[:500], new, *ids[500:]]), saved)
    assert len(set(files.written)) <= 10
    assert sum(len(files.held[name]) for name in set(files.written)) < whole / 5


def test_a_run_that_adds_a_scan_leaves_other_parts_alone(scans):
    before = {path: path.stat().st_ino for path in files_like("[ir]*/*-*")}
    stack("data/Roe 9", 9)
    crop(jobs=1)
    kept = [path for path in before if path.exists()]
    assert {path.parent.name for path in kept} == {"index", "recipe"}
    assert all(path.stat().st_ino == before[path] for path in kept)
    crop(store="whole.zarr", jobs=1)
    assert contents("data.zarr") == contents("whole.zarr")


def test_a_failure_at_any_write_leaves_every_part_that_is_named(scans):
    earlier = contents("data.zarr")
    stack("data/Roe 0 again", 9)
    crop(store="whole.zarr", jobs=1)
    for moment in count():
        store = Path(f"{moment}.zarr")
        for name, data in earlier.items():
            (store / name).parent.mkdir(parents=True, exist_ok=True)
            (store / name).write_bytes(data)
        with failing_writes(moment) as outcome:
            crop(store=store, jobs=1)
        assert read_recipe(LocalFiles(store)) and read_index(LocalFiles(store))
        assert [scan.entry for scan in ctprep.open(store) if "again" not in scan.id] == scans
        crop(store=store, jobs=1)
        assert contents(store) == contents("whole.zarr")
        if not outcome.failed:
            break


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("pattern", ["index/scans-*", "index/columns-*", "recipe/rows-*"])
def test_a_damaged_part_is_reported_and_rebuilt(scans, pattern, harm):
    path = files_like(pattern)[0]
    harm(path)
    assert path.name in "".join(verify(jobs=1).problems)
    assert [scan.entry for scan in ctprep.open()] == scans and ctprep.open().failed == {}
    assert crop(jobs=1).cropped == 0 and verify(jobs=1).problems == []


@pytest.mark.parametrize("read", [lambda files: read_index(files)[0], read_recipe])
def test_a_reader_whose_parts_are_replaced_starts_again(scans, read):
    class Overtaken(LocalFiles):
        def read(self, name):
            if parts.NAME.search(name) and not Path("labels.csv").exists():
                crop(labels=table("labels.csv", "scan,label", "Roe 0,covid"), jobs=1)
            return super().read(name)

    found, later = read(Overtaken("data.zarr")), read(LocalFiles("data.zarr"))
    assert Path("labels.csv").exists() and found.saved == later.saved


def test_an_open_store_outlives_its_parts(scans):
    store = ctprep.open()
    crop(labels=table("labels.csv", "scan,label", *(f"{e.id},covid" for e in scans)), jobs=1)
    assert [scan.entry for scan in store] == scans and store[-1].read().any()


def test_no_part_keeps_a_name_when_a_store_turns_anonymous(scans):
    crop(anonymous_ids=True, overwrite=True, jobs=1)
    assert b"Roe " not in all_text("data.zarr")


def test_listing_and_stats_decode_no_whole_row(short_parts, monkeypatch):
    entries = [
        entry(f"s{n}", 4 + n, split="train", label="ab"[n % 2], columns={"site": "xyz"[n % 3]})
        for n in range(20)
    ]
    entries[5] = replace(entries[5], retired="excluded: motion")
    store, in_use = made_up_store(entries), entries[:5] + entries[6:]
    with monkeypatch.context() as patch:
        patch.delattr("ctprep.store.index_part.Entry")
        assert (len(store), list(store.retired), store[5].id) == (19, ["s5"], "s6")
        assert [(s.id, s.label, s.patient, s.columns, s.window) for s in store] == [
            (e.id, e.label, e.id, e.columns, (1, 3)) for e in in_use
        ]
        assert "Training" in run("stats").stdout and "site" in run("stats", "--by", "site").stdout
    assert [scan.entry for scan in store] == in_use and store[3] is store["s3"]
    assert list(store.field("area_share")) == [0.5] * 19
    for by in (None, "site"):
        assert table1(store, by=by) == table1(iter(store), by=by)


def test_a_scan_is_pickled_without_its_neighbours():
    store = made_up_store(entry(f"scan {number}") for number in range(200))
    data = pickle.dumps(store[7])
    assert b"scan 8" not in data and len(data) < 2000
    assert pickle.loads(data).entry == pickle.loads(pickle.dumps(store))[7].entry == entry("scan 7")


def test_pandas_reads_the_index_as_the_manual_says(short_parts):
    pandas = pytest.importorskip("pandas")
    entries = [entry(f"{number:03}", columns={"age": "60"}) for number in range(20)]
    made_up_store(entries)
    paths = glob.glob("data.zarr/index/scans-*.jsonl.gz")
    frame = pandas.concat(pandas.read_json(path, lines=True, dtype=False) for path in paths)
    assert json.loads(frame.sort_values("id").to_json(orient="records")) == [*map(asdict, entries)]


def test_zarr_walks_the_whole_store_without_a_warning(scans):
    with warnings.catch_warnings(action="error"):
        members = dict(zarr.open_group("data.zarr", mode="r").members(max_depth=None))
    assert members["index"].attrs["ctprep"]["pending"] == [] and len(members) == 3 + 3 * len(scans)
