"""Every variant of a file gives the same votes, or an error that names the cause."""

import gzip
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastcrowd as fc
from fastcrowd._runtime import memory
from fastcrowd.io.errors import DecodingError
from fastcrowd.io.formats import delimited, dialect
from fastcrowd.io.formats import parquet as parquet_reader
from tests.support.tables import FRAME, HEADER, JSON_LINES, LONG, NAMES, ROWS, WIDE, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


def map_lines(transform):
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


def quote_cells(separator):
    return map_lines(lambda line: separator.join(f'"{cell}"' for cell in line.split(",")))


TEXT_VARIANTS = {
    "unchanged": lambda text: text,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no last_path line end": str.rstrip,
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "lines of spaces": lambda text: text.replace("\n", "\n  \n"),
    "combining accents": lambda text: text.replace("é", "e\u0301", 1).replace("è", "e\u0300", 1),
    "repeated header": lambda text: text + text.splitlines()[0] + "\n",
}


TABLE_VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs in UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "title": lambda text: "Votes, by day\n\n" + text,
    "padded details": lambda text: "Export,,,\nDate,2024,,\n" + map_lines("{},".format)(text),
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "bare separators": lambda text: text + ",,\n,,,\n",
    "spaces": lambda text: text.replace(",", " , "),
    "Markdown": lambda text: (
        map_lines("|{}|".format)(text).replace(",", "|").replace("\n", "\n| --- |:---:|---|\n", 1)
    ),
    "quotes": quote_cells(","),
    "spaces and quotes": lambda text: quote_cells(" , ")(text).replace('""', ""),
    "line breaks in cells": map_lines(lambda line: line + ',"notes\nand, ""more"""'),
    "reversed columns": map_lines(lambda line: ",".join(line.split(",")[::-1])),
    "other names": lambda text: text.replace("item", "Task ID").replace("worker", "ANNOTATOR"),
}


@pytest.mark.parametrize("text", [LONG, WIDE, JSON_LINES], ids=["long", "wide", "lines"])
@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_the_same_votes(write, text, variant):
    assert to_sorted_rows(fc.read_votes(write(TEXT_VARIANTS[variant](text)))) == ROWS


@pytest.mark.parametrize("text", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variants_give_the_same_votes(write, text, variant):
    votes = fc.read_votes(write(TABLE_VARIANTS[variant](text)))
    assert to_sorted_rows(votes) == ROWS
    assert votes.items.tolist() == ["007", "7", "b"]


@pytest.mark.parametrize("variant", ["quotes", "line breaks in cells", "tabs in UTF-16"])
def test_votes_are_independent_of_block_size(write, monkeypatch, variant):
    path = write(TABLE_VARIANTS[variant](LONG))
    monkeypatch.setattr(delimited, "_BATCH_ROWS", 2)
    for size in range(1, 60):
        monkeypatch.setattr(dialect, "BLOCK_CHARACTERS", size)
        assert to_sorted_rows(fc.read_votes(path)) == ROWS


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1252", "crème"), ("cp1251", "кот"), ("shift_jis", "ねこ")]
)
@pytest.mark.parametrize("n_rows", [0, 30_000])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_other_encodings_require_the_option(write, encoding, label, n_rows, compress):
    text = HEADER + "".join(f"{item},a,x\r\n" for item in range(n_rows)) + f"z,a,{label}\n"
    path = write(compress(text.encode(encoding)))
    with pytest.raises(DecodingError, match=f"line {n_rows + 2} is not valid UTF-8.*'cp1252'"):
        fc.read_votes(path)
    assert label in fc.read_votes(path, encoding=encoding).classes


def test_byte_order_mark_overrides_encoding(write):
    assert to_sorted_rows(fc.read_votes(write(LONG.encode("utf-8-sig")), encoding="cp1252")) == ROWS


@pytest.mark.parametrize("encoding", ["klingon", "base64"])
def test_unknown_encoding_is_rejected(write, encoding):
    with pytest.raises(ValueError, match=f"encoding='{encoding}' is unknown"):
        fc.read_votes(write(LONG), encoding=encoding)


def test_unpaired_surrogate_is_kept_as_its_escape(write):
    items = ["a\ud83d", "b😀", "c\\ud83d"]
    records = [{"item": item, "worker": "ann", "label": "x"} for item in items]
    votes = fc.read_votes(write(json.dumps(records)))
    assert votes.items.tolist() == ["a\\ud83d", "b😀", "c\\ud83d"]


def test_merged_cells_fill_their_range_unless_they_are_a_title(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "votes.xlsx"
    for row in [["Round one"], ["item", "ann", "bob", "cy"], ["p", "x", "y"], ["q", None, "y"]]:
        book.active.append(row)
    for cell_range in "A1:C1", "B3:B4":
        book.active.merge_cells(cell_range)
    book.save(path)
    expected = [["p", "ann", "x"], ["p", "bob", "y"], ["q", "ann", "x"], ["q", "bob", "y"]]
    assert to_sorted_rows(fc.read_votes(path, worker_columns="*")) == expected


def test_empty_object_is_a_blank_cell(write):
    text = '{"item": 1, "worker": "a", "label": "x", "spans": {}}\n'
    assert fc.read_votes(write(text, "votes.jsonl"), keep="spans").n_votes == 1


@pytest.mark.parametrize(
    "content",
    [FRAME.to_dict("records"), {"votes": FRAME.to_dict("records")}, FRAME.to_dict("list")],
)
def test_json_orientations(write, content):
    assert to_sorted_rows(fc.read_votes(write(json.dumps(content, indent=1), "v.json"))) == ROWS


def test_json_ids_become_text_and_labels_keep_their_type(write):
    lines = '{"item":1,"worker":"a","label":true}\n{"item":"1","worker":2.0,"label":false}'
    assert to_sorted_rows(fc.read_votes(write(lines))) == [["1", "2", False], ["1", "a", True]]


def test_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "votes.xlsx"
    for row in [["My votes"], [], NAMES, *ROWS[:2], [], [7, *ROWS[2][1:]], *ROWS[3:]]:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(path)
    assert to_sorted_rows(fc.read_votes(path)) == ROWS
    book.create_sheet("Notes").append(["Read me first"])
    book.save(path)
    assert to_sorted_rows(fc.read_votes(path)) == ROWS
    book["Notes"].append(["crème", "a kind of white"])
    book.save(path)
    with pytest.raises(ValueError, match="'Sheet', 'Notes'; select one or more with sheet="):
        fc.read_votes(path)
    assert to_sorted_rows(fc.read_votes(path, sheet="Sheet")) == ROWS


def test_parquet_keeps_types_across_batches_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_reader, "_BATCH_ROWS", 2)
    for name, items in {"a": pa.array([1, 1, 2], pa.int8()), "b": [2**40, 2, None]}.items():
        (directory := tmp_path / f"worker={name}").mkdir()
        labels = pa.array(["1", "2", "1" if name == "a" else None]).dictionary_encode()
        parquet.write_table(pa.table({"item": items, "label": labels}), directory / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    expected = [[1, "a", "1"], [1, "a", "2"], [2, "a", "1"], [2, "b", "2"], [2**40, "b", "1"]]
    assert to_sorted_rows(fc.read_votes(tmp_path, repeats="keep")) == expected


def test_parquet_larger_than_memory_is_rejected(tmp_path, monkeypatch):
    FRAME.to_parquet(tmp_path / "v.parquet")
    monkeypatch.setattr(parquet_reader, "_BYTES_PER_ROW", 10**15)
    with pytest.raises(memory.TooLargeError, match="reading 5 votes"):
        fc.read_votes(tmp_path / "v.parquet")


def test_files_of_several_formats_are_concatenated(write, tmp_path):
    FRAME[2:4].astype({"item": int}).to_parquet(tmp_path / "b.parquet")
    last_path = write(JSON_LINES.splitlines()[-1], "c.jsonl")
    paths = [write(FRAME[:2].to_csv()), tmp_path / "b.parquet", last_path]
    assert to_sorted_rows(fc.read_votes(paths)) == ROWS


def test_parquet_ids_match_across_types(tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, item in zip(paths, [7, "7"], strict=True):
        parquet.write_table(pa.table({"item": [item], "worker": [path.stem], "label": [1]}), path)
    assert to_sorted_rows(fc.read_votes(paths)) == [["7", "a", 1], ["7", "b", 1]]


def test_worker_per_file(write):
    paths = [
        write(part[["item", "label"]].to_csv(index=False), f"{worker}.csv")
        for worker, part in FRAME.groupby("worker")
    ]
    assert to_sorted_rows(fc.read_votes(paths, worker_per_file=True)) == ROWS
    with pytest.raises(ValueError, match="worker_per_file=True"):
        fc.read_votes(paths)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + '1,a,"x\ny"\n\n2,b\n', "line 5 has 2 cells"),
        ("Title\n" + HEADER + "1,a,x\n2,b,y,z\n", "line 4 has 4 cells"),
        (HEADER + '1,a,x\n2,b,"y\n3,c,z\n', "line 3 has a quote"),
        (HEADER + '1,a,"x\n2,b,"y\n3,c,z\n', "line 2 has a quote"),
        (HEADER + '1,a,x\n2,b,"y', "line 3 has a quote"),
        ('{"item": 1}\n{"item": 2\n{"item": 3}', "line 2 is not valid JSON"),
        ('[{"item": 1},\n{"item": 2},\n{"item" 3}]', "line 3 is not valid JSON"),
        ('{"item": 1}\n\n7', "line 3 must be a JSON object"),
        ('{"item":1,"worker":1,"label":{"a":1}}', "label='label.a'"),
        ('{"item":[1],"worker":1,"label":1}', "each item must be one value"),
        ('{"a":' + "[" * 100_000, "nested too deeply"),
        (gzip.compress(LONG.encode(), mtime=0)[:-9], "truncated"),
        (b"PAR1 and no more", "truncated"),
        (b"PK\x03\x04 and no more", "truncated"),
        ("", "the file is empty"),
        ('<?xml version="1.0"?>\n<tags/>', "XML is not supported"),
        (HEADER, "no votes"),
        ("item,worker,label,Answer\n1,a,x,y\n", "'label', 'Answer'; choose with label="),
        ("item,worker,label,label\n1,a,x,y\n", r"'label', 'label \(4\)'"),
        ("item,who,pick\n1,a,x\n2,b,x\n", "no worker column among 'item', 'who', 'pick'"),
        ("item,who,pick\n1,0,1\n1,1,0\n", "no worker column"),
        ("item,who,label_1,label_2\n1,a,x,y\n1,b,x,y\n", "no worker column"),
        ("1,1,1\n2,2,1\n3,1,0\n4,0,1\n", "looks like data; pass header=False"),
        ("id,tweet,worker,label\n1,t,a,x\n2,t,b,x\n", "'id' differs in every row"),
        ("item,worker1,label1,worker2,label2\n1,a,x,b,x\n", "choose with worker_columns="),
        (HEADER + "".join(f"{n},a,text {n}\n" for n in range(2001)), "as free text and ids are"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_invalid_file_error_names_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message):
        fc.read_votes(write(text))


@pytest.mark.parametrize(
    "header", ["\ufeff" + HEADER, '\ufeff"item","worker","label"\n', "Item, Worker, Label\n"]
)
def test_repeated_header_is_skipped(write, header):
    votes = fc.read_votes(write(HEADER + "1,a,x\n" + header + "1,b,y\n"))
    assert to_sorted_rows(votes) == [["1", "a", "x"], ["1", "b", "y"]]
    assert votes.notes == {"repeated headers": 1}


def test_permuted_header_is_rejected(write):
    with pytest.raises(ValueError, match="another order"):
        fc.read_votes(write(HEADER + "1,a,x\nworker,item,label\nb,1,y\n"))


def test_repeated_header_in_workbook_is_skipped(tmp_path):
    pd.DataFrame([*ROWS[:2], NAMES, *ROWS[2:]], columns=NAMES).to_excel(
        path := tmp_path / "votes.xlsx", index=False
    )
    votes = fc.read_votes(path)
    assert (to_sorted_rows(votes), votes.notes) == (sorted(ROWS), {"repeated headers": 1})


def test_literal_quotes_in_tsv_do_not_merge_rows(tmp_path):
    path, header = tmp_path / "votes.tsv", "item\tworker\ttext\tlabel\n"
    path.write_text(f'{header}1\ta\t"so it began\tx\n2\ta\tplain\ty\n3\ta\tsize 12"\tx\n')
    with pytest.raises(ValueError, match="line 2 has a quote that encloses whole rows"):
        fc.read_votes(path)
    path.write_text(f'{header}1\ta\t"two\nlines"\tx\n2\ta\tplain\ty\n')
    assert fc.read_votes(path).n_votes == 2
