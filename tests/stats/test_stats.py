import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import crop, run, write_stack
from hypothesis import given, strategies as st
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from PIL import Image

from ctprep.support.tables import Table, from_csv_cell, to_csv


def square(side, bright, count):
    """Slices whose box at k=1 is `bright` pixels a side."""
    volume = np.zeros((count, side, side), np.uint8)
    volume[:, :bright, :bright] = 255
    return volume


@pytest.fixture
def store():
    write_stack("data/train/covid/a", square(10, 5, 3))
    write_stack("data/train/non-covid/a", square(20, 16, 2))
    write_stack("data/val/covid/a", square(10, 10, 1))
    write_stack("data/test/a", square(10, 2, 4))
    crop(k=1)


def rows(*options):
    return json.loads(run("stats", "--format", "json", *options).stdout)


def test_rows_and_figures_follow_the_paper(store):
    table = {row["group"]: row for row in rows()}
    assert list(table) == [
        *["Training", "Training Positive", "Training Negative"],
        *["Validation", "Validation Positive"],
        *["(T+V) Positive", "(T+V) Negative", "Total", "Testing"],
    ]
    before, after = (3 * 100 + 2 * 400) / 5, (3 * 25 + 2 * 256) / 5
    assert table["Training"] == pytest.approx(
        {
            "group": "Training",
            "scans": 2,
            "slices": 5,
            "area_before": before,
            "area_after": after,
            "area_removed": (3 * 0.75 + 2 * 0.36) / 5,
            "length_before": 2.5,
            "length_after": 1.5,
            "length_removed": (1 / 3 + 1 / 2) / 2,
            "volume_before": before * 2.5,
            "volume_after": after * 1.5,
            "volume_removed": 1 - after * 1.5 / (before * 2.5),
        }
    )
    assert (table["Total"]["scans"], table["Testing"]["slices"]) == (3, 4)


def test_stats_needs_neither_pixels_nor_sources(store):
    expected = rows()
    shutil.rmtree("data")
    shutil.rmtree("data.zarr/scans")
    assert rows() == expected


def test_every_format_holds_the_figures(store):
    for style in ("table", "markdown", "latex"):
        text = run("stats", "--format", style).stdout
        assert "0.5940" in text and "Table 2" in text
    table = csv.DictReader(run("stats", "--format", "csv").stdout.splitlines())
    assert list(table) == [{name: str(value) for name, value in row.items()} for row in rows()]


def test_table_2_counts_scans_and_slices(store):
    lines = run("stats").stdout.split("Table 2")[1].splitlines()
    assert [line.split() for line in lines[4:]] == [
        ["Training", "1", "1", "2", "3", "2", "5"],
        ["Validation", "1", "-", "1", "1", "-", "1"],
        ["Total", "2", "1", "3", "4", "2", "6"],
        ["Testing", "-", "-", "1", "-", "-", "4"],
    ]


def test_compare_sets_the_published_row_beside_ours(store):
    ours, theirs = (row for row in rows("--compare", "cov19-ct-db") if row["group"] == "Total")
    assert (ours["dataset"], ours["scans"]) == ("this store", 3)
    assert (theirs["dataset"], theirs["volume_removed"]) == ("cov19-ct-db", 0.7082)
    assert "155.47" in run("stats", "--compare", "cov19-ct-db").stdout


def test_compare_takes_a_saved_table_and_refuses_other_files(store):
    Path("old.json").write_text(json.dumps(rows()), encoding="utf-16")  # as PowerShell saves it
    assert [row["dataset"] for row in rows("--compare", "old.json")] == ["this store", "old"] * 9
    Path("bad.json").write_text('{"a": 1}')
    for name in ("bad.json", "absent"):
        assert "--compare takes" in run("stats", "--compare", name, status=2).stderr


def test_plot_draws_a_picture(store):
    run("stats", "--plot")
    assert np.asarray(Image.open("stats.png").convert("L")).std() > 10
    assert ".png" in run("stats", "--plot", "plot.docx", status=2).stderr


def test_the_plot_has_a_bar_for_each_length_and_a_legend_that_covers_nothing(store, monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    run("stats", "--plot")
    (figure,) = drawn
    figure.draw_without_rendering()
    (legend,) = figure.findobj(Legend)
    assert not any(legend.get_window_extent().overlaps(axes.bbox) for axes in figure.axes)
    positive, *_ = figure.axes[1].containers
    assert {bar.get_center()[0]: bar.get_height() for bar in positive} == {1: 1, 2: 0, 3: 1, 4: 0}


def test_users_text_stays_text():
    table = Table("T", ["name"], [["a|b <script> 50%_\\x\n"]])
    assert r"a\|b &lt;script&gt; 50%\_\\x" in table.render("markdown")
    assert r"50\%\_\textbackslash{}x" in table.render("latex")
    assert to_csv([["=1+1", "-5", -5, "@x"]]) == "'=1+1,-5,-5,'@x\n"


@given(st.text("='+-@ a1,\"", min_size=1))
def test_csv_cells_round_trip(text):
    ((cell,),) = csv.reader([to_csv([[text]])])
    assert from_csv_cell(cell) == text and not cell.startswith(("=", "@"))
