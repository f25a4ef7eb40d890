"""Reading a table's file: its header, its cells and its limits."""

import csv
import tracemalloc
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, strategies as st

from ctprep import CtprepError
from ctprep.metadata import grids, table
from ctprep.metadata.table import read_table


def read(text, **options):
    Path("t.csv").write_bytes(text.encode())
    return read_table("t.csv", **options)


def cells(found):
    return [dict(row.cells) for row in found.rows]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@given(
    st.lists(st.lists(st.text('a1é肺 ,;|\t"\n', max_size=6), min_size=3, max_size=3), max_size=5),
    st.sampled_from(grids.DELIMITERS),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, delimiter, quoting):
    header = ["scan", "a", "b"]
    with open("t.csv", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([header, *rows])
    tidy = enumerate(([cell.strip() for cell in row] for row in rows), 2)
    assert [(row.number, dict(row.cells)) for row in read_table("t.csv").rows] == [
        (number, dict(zip(header, row, strict=True))) for number, row in tidy if any(row)
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("value", ["€0", "±", "µ°–ß", "Köln"])
def test_symbols_survive_in_every_encoding(value, encoding):
    Path("t.csv").write_bytes(("scan,size\n" + f"0,{value}\n" * 60).encode(encoding))
    assert cells(read_table("t.csv")) == [{"scan": "0", "size": value}] * 60


@pytest.mark.parametrize("known", [(), ["folder id"], ["FINDING"]])
@pytest.mark.parametrize(
    "text",
    [
        "Folder/ID,Finding\na,1.5\nb,2.5",
        "Folder/ID;Finding\na;1,5\nb;2,5",
        "Cohort A\n\nFolder/ID\tFinding\na\t1\nb\t2",
        "Cohort A,\n,\nFolder/ID,Finding\na,1\nb,2",
        "Exported on Monday, ward C\nFolder/ID;Finding\na;1\nb;2",
        "Folder/ID,Finding,,\na,1,,\nb,2",
        ",Folder/ID,Finding\n0,a,1\n1,b,2",
    ],
)
def test_a_header_with_no_known_name_is_found(text, known):
    found = read(text, known=known)
    assert found.header == ["Folder/ID", "Finding"] and not found.notes
    assert [row.cells["Folder/ID"] for row in found.rows] == ["a", "b"]


def test_a_stated_name_finds_the_header_below_a_title_that_looks_like_one():
    text = "Name,Smith\n\nDir,Outcome\na,1"
    assert cells(read(text, known=["dir"])) == [{"Dir": "a", "Outcome": "1"}]


def test_a_stated_name_that_is_only_a_value_does_not_move_the_header():
    assert read("scan,Outcome\na,covid\nb,other", known=["covid"]).header == ["scan", "Outcome"]


def test_an_unnamed_column_is_read_where_it_may_be_the_key_and_is_otherwise_named_in_a_note():
    assert cells(read(",label\na,1")) == [{"column 1": "a", "label": "1"}]
    assert cells(read(",label\n7,1", known=["Column 1"])) == [{"column 1": "7", "label": "1"}]
    found = read("scan,,label,\na,x,1,check again")
    assert cells(found) == [{"scan": "a", "label": "1"}]
    assert "(column 2, column 4)" in found.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        ("a,1\nb,0", "row 1 looks like data"),
        ("ct_scan_0;covid\nct_scan_1;other", "row 1 looks like data"),
        ("ct_scan_0\nct_scan_1", "row 1 looks like data"),
        ('"scan,label\na,1\n', "row 1 opens a quote"),
        ('scan,centre\na,"Oslo\nb,Rome\nc,"Bergen"\n', "row 2 opens a quote"),
        ("scan,age\n" + "a,1\n" * 100 + "b,1,2", "row 102 has more cells"),
        pytest.param("scan\n" + "," * 2**20, "row 2 is past the limit", id="long line"),
        ("PK\3\4", "cannot be read as xlsx"),
    ],
)
def test_an_unusable_table_is_refused(text, message):
    with pytest.raises(CtprepError, match=message):
        read(text)


def test_a_table_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    assert len(read("scan\na\nb").rows) == 2
    with pytest.raises(CtprepError, match="limit of 2 rows"):
        read("scan\na\nb\nc")
    workbook(long=[["scan"], ["a" * 30_000]]).save("t.xlsx")
    monkeypatch.setattr(grids, "MAX_TABLE_BYTES", 20_000)
    assert Path("t.xlsx").stat().st_size < 20_000
    with pytest.raises(CtprepError, match="MiB for a table"):
        read_table("t.xlsx")


def test_memory_is_a_small_multiple_of_the_file():
    read("scan\né")  # the imports
    text = "scan,a,b,c,d,e,f\n" + "".join(f"scan_{i},0,1,10,1,0,1\n" for i in range(20_000))
    tracemalloc.start()
    try:
        found = read(text)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * len(text)
    assert found.rows[-1].cells["scan"] == "scan_19999"
    assert [row.number for row in found.rows[1:3]] == [3, 4]


SHOWN = [
    (1.1, "0.00", "1.10"),
    (1, "0.0", "1.0"),
    (2.675, "0.00", "2.68"),
    (-0.5, "0.0#;[Red]-0.0#", "-0.5"),
    (7, "000", "007"),
    (1234, "000", "1234"),
    (0, "#", "0"),
    (7, '"P-"000', "P-007"),
    (1234567, r"000\-00\-000", "012-34-567"),
    (0.25, "0%", "25%"),
    (0.1234, "0.0%", "12.3%"),
    (1234.5, "#,##0.00_);(#,##0.00)", "1234.50"),
    (5, "#,##0", "5"),
    (1234567, "0,", "1234567"),
    (12345.678, "0.00E+00", "12345.678"),
    (0.1 + 0.2, "General", "0.3"),
    (1e-7, "General", "0.0000001"),
    (61.0, "General", "61"),
    (123456789012345, "General", "123456789012345"),
    (1.1, "@", "1.1"),
    (date(2024, 2, 1), "dd/mm/yy", "2024-02-01"),
    (datetime(2024, 2, 1, 9, 30), "m/d/yy h:mm", "2024-02-01 09:30:00"),
]


def test_a_workbooks_numbers_read_as_they_are_shown():
    book = workbook(values=[["scan"], *([value] for value, _, _ in SHOWN)])
    for (cell,), (_, number_format, _) in zip(book["values"]["A2:A99"], SHOWN, strict=False):
        cell.number_format = number_format
    book.save("t.xlsx")
    assert [row.cells["scan"] for row in read_table("t.xlsx").rows] == [s for _, _, s in SHOWN]


def test_what_is_not_read_of_a_workbook_is_named():
    header = ["scan", "label"]
    workbook(train=[["Title"], header, ["a", 1, None, "note"]], test=[header]).save("t.xlsx")
    found = read_table("t.xlsx")
    assert cells(found) == [{"scan": "a", "label": "1"}]
    assert "(column 4)" in found.notes[0] and "'train' was read, and not 'test'" in found.notes[1]
