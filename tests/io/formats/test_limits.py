"""Directories, archives, and the size limits of the readers."""

import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastcrowd as fc
from fastcrowd.io.formats import dialect, source
from tests.support.tables import FRAME, HEADER, LONG, NAMES, ROWS, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


def make_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_only_tables_are_read_from_directory_or_archive(tmp_path):
    members = {"README.txt": "Votes", ".hidden.csv": "x", "a.png": "x", "b.csv": "", "c.csv": LONG}
    (directory := tmp_path / "directory").mkdir()
    for name, text in members.items():
        (directory / name).write_text(text, "utf-8")
    (archive := tmp_path / "votes.zip").write_bytes(make_zip(members))
    assert (
        to_sorted_rows(fc.read_votes(directory)) == to_sorted_rows(fc.read_votes(archive)) == ROWS
    )


def test_delta_lake_table_is_rejected(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "day=1").mkdir()
    FRAME.to_parquet(tmp_path / "day=1" / "0.parquet")
    for directory in tmp_path, tmp_path / "day=1":
        with pytest.raises(ValueError, match=r"Delta Lake.*pass it as a frame"):
            fc.read_votes(directory)


def test_parquet_string_types_and_range_index(tmp_path):
    for worker, arrow_type in {"a": pa.string(), "b": pa.string_view()}.items():
        table = pa.table({"item": [1], "worker": pa.array([worker], arrow_type), "label": ["x"]})
        parquet.write_table(table, tmp_path / f"{worker}.parquet")
    assert to_sorted_rows(fc.read_votes(tmp_path)) == [[1, "a", "x"], [1, "b", "x"]]
    frame = pd.DataFrame({"ann": ["x", "y"], "bob": ["x", "y"]}, pd.RangeIndex(7, 9, name="item"))
    frame.to_parquet(tmp_path / "a.parquet")
    assert to_sorted_rows(fc.read_votes(tmp_path / "a.parquet")) == to_sorted_rows(
        fc.Votes.from_wide(frame)
    )


def test_an_array_of_objects_is_never_unpickled(tmp_path):
    np.save(tmp_path / "votes.npy", np.array([["x", None]], object))
    with pytest.raises(ValueError, match="not a complete array of numbers or text"):
        fc.read_votes(tmp_path / "votes.npy", worker_columns="*")


def test_corrupt_array_header_names_the_file(write):
    np.save(buffer := io.BytesIO(), np.zeros((4, 3), int))
    with pytest.raises(ValueError, match=r"votes\.npy: this is not a complete array"):
        fc.read_votes(write(buffer.getvalue().replace(b"}", b"'", 1), "votes.npy"))


def test_leading_underscore_does_not_hide_a_worker_file(write):
    members = dict.fromkeys(["ann.csv", "_bob.csv", "__MACOSX/cy.csv"], "item,label\n1,x\n")
    votes = fc.read_votes(write(make_zip(members)), worker_per_file=True)
    assert sorted(votes.workers) == ["_bob", "ann"]


def test_a_long_cell_is_read_and_the_csv_module_keeps_its_own_limit(write):
    limit = csv.field_size_limit()
    text = f'item,worker,label,text\n1,a,x, "{"y" * 2 * limit}"\n'
    assert fc.read_votes(write(text)).n_votes == 1
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("n_rows", [0, 100])
def test_line_over_length_limit_is_rejected(write, monkeypatch, n_rows):
    monkeypatch.setattr(dialect, "_MAX_CHARACTERS", 1_000)
    monkeypatch.setattr(dialect, "BLOCK_CHARACTERS", 100)
    with pytest.raises(ValueError, match="a line has over 1,000 characters, which is the limit"):
        fc.read_votes(write(HEADER + "1,a,x\n" * n_rows + "2,a," + "x" * 2_000))


@pytest.mark.parametrize("compress", [gzip.compress, lambda data: make_zip({"votes.csv": data})])
def test_expansion_over_limit_is_rejected(write, monkeypatch, compress):
    monkeypatch.setattr(source, "_MAX_UNCHECKED_BYTES", 10_000)
    varied = HEADER + "".join(f"{item},a,x\n" for item in range(5_000))
    assert fc.read_votes(write(compress(varied.encode()))).n_votes == 5_000
    with pytest.raises(ValueError, match="over 300 times its size, which is the limit"):
        fc.read_votes(write(compress(HEADER.encode() + b"1,a,x\n" * 200_000)))


def test_xlsx_extent_over_limit_is_rejected(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "votes.xlsx"
    for row in [NAMES, *ROWS]:
        book.active.append(row)
    book.active["ZZ9000"].number_format = "0.0"  # A cell with only a format costs nothing.
    book.save(path)
    assert to_sorted_rows(fc.read_votes(path)) == ROWS
    book.active["ZZ9000"] = "outlier"
    book.save(path)
    with pytest.raises(
        ValueError, match=r"19 values extends to row 9,000 and column 702.*delete the cells"
    ):
        fc.read_votes(path)


def test_ods_extent_over_limit_is_rejected(tmp_path):
    def format_row(cells, n_skipped=0):
        skipped = f'<table:table-cell table:number-columns-repeated="{n_skipped}"/>'
        filled = (
            f'<table:table-cell office:value-type="string"><text:p>{c}</text:p></table:table-cell>'
            for c in cells
        )
        return f"<table:table-row>{skipped * bool(n_skipped)}{''.join(filled)}</table:table-row>"

    def save_ods(rows):
        with zipfile.ZipFile(path := tmp_path / "votes.ods", "w") as book:
            book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
            book.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
        return path

    votes = "".join(map(format_row, [NAMES, *ROWS]))
    gap = '<table:table-row table:number-rows-repeated="8993"><table:table-cell/></table:table-row>'
    assert to_sorted_rows(fc.read_votes(save_ods(votes + gap))) == ROWS
    with pytest.raises(ValueError, match="19 values extends to row 9,000 and column 702"):
        fc.read_votes(save_ods(votes + gap + format_row(["outlier"], 701)))
