"""Tables, tags and CoNLL files, and the errors that name a row."""

import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.spans.tags import InvalidSpanError
from tests.spans.helpers import build_frame, get_spans

TOKENS = ["Zoë", "Zoë", "saw", "Köln", "!"]
TAGS = ["B-PER", "I-PER", "O", "B-LOC", "O"]
EXPECTED = [(0, 2, "PER"), (3, 4, "LOC")]


def get_offsets(result):
    return [span[1:] for span in get_spans(result)]


@pytest.mark.parametrize(
    "content",
    [
        "item,worker,start,end,label\nd,x,0,2,PER\nd,y,0,2,PER\nd,z,,,\n",
        "Batch 3\n\nDoc ID;Annotator;Start_Offset;End_Offset;Type\n"
        "d;x;0;2;PER\n;;;;\nd ;y;0.0;2.0;per\nd;z;NA;NA;\nd;w;0;2;PER\n",
        '{"item": "d", "worker": "x", "start": 0, "end": 2, "label": "PER"}\n',
    ],
)
def test_file_variants_give_same_spans(write, content):
    assert get_spans(fc.aggregate_spans(write(content))) == [("d", 0, 2, "PER")]


def test_options_name_columns_and_label_is_optional():
    frame = pd.DataFrame({"a": [1, 1], "b": ["x", "y"], "c": 4, "d": 7, "e": "the cat"})
    result = fc.aggregate_spans(frame, item="a", worker="b", start="c", end="d", text="e")
    assert get_spans(result) == [(1, 4, 7, "span")]
    assert result.span_table()["text"].tolist() == ["cat"]


def test_worker_per_file_and_exclusion(write):
    paths = [write(f"item,start,end\nd,0,{end}\n", f"{name}.csv") for name, end in ["x2", "y3"]]
    result = fc.aggregate_spans(paths, worker_per_file=True, exclude_workers="y")
    assert get_offsets(result) == [(0, 2, "span")]
    assert result.worker_table()["worker"].tolist() == ["x"]


def test_token_lengths_split_text():
    frame = build_frame([(7, "x", 1, 3, "a")]).assign(text="in New York")
    assert fc.aggregate_spans(frame, {"7": 3}).span_table()["text"].tolist() == ["New York"]


def test_column_of_covered_text_is_not_item_text():
    frame = build_frame([(0, "x", 4, 7, "a"), (0, "x", 9, 11, "a")]).assign(text=["cat", "ox"])
    assert get_offsets(fc.aggregate_spans(frame)) == [(4, 7, "a"), (9, 11, "a")]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ((0, "y", 3, 1, "a"), "must exceed start"),
        ((0, "y", 3, 3, "a"), "must exceed start"),
        ((0, "y", 3, 9, "a"), "exceeds the item's length"),
        ((0, "y", -1, 2, "a"), "start must be"),
        ((0, "y", 0, 2.5, "a"), "end must be"),
        ((0, "y", "one", 2, "a"), "start must be"),
        ((0, "y", 0, None, "a"), "both be set"),
        ((0, "y", 0, 2, None), "label is missing"),
        ((0, "y", 0, 2, ["a", "b"]), "not a list"),
        ((0, None, 0, 2, "a"), "worker is missing"),
        ((None, "y", 0, 2, "a"), "item is missing"),
    ],
)
def test_invalid_row_is_named(row, problem):
    with pytest.raises(InvalidSpanError, match=f"data row 2 .*{problem}"):
        fc.aggregate_spans(build_frame([(0, "x", 0, 2, "a"), row]), lengths={0: 8})


def test_different_texts_name_row_and_file(write):
    header = "item,worker,start,end,text\n"
    paths = [write(f"{header}d,x,0,2,abcd\n", "a.csv"), write(f"{header}d,y,0,2,abce\n", "b.csv")]
    with pytest.raises(InvalidSpanError, match=r"data row 1 of .*b\.csv.*different texts"):
        fc.aggregate_spans(paths)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({}, {}, "no spans"),
        ({"x": [TAGS]}, {"format": "brat"}, "format must be"),
        (build_frame([]), {}, "no spans"),
        (build_frame([(0, "x")]), {}, "no spans"),
        (build_frame([(0, "x", 0, 1, "a")]).drop(columns="end"), {}, "No end column"),
        (build_frame([(0, "x", 0, 1, "a")]).drop(columns="worker"), {}, "No worker column"),
        ({"x": [TAGS]}, {"lengths": {0: -1}}, "lengths must be"),
        ({"x": [TAGS]}, {"lengths": {9: 5}}, "ids in lengths"),
        ({"x": [TAGS]}, {"gold": build_frame([(9, None)])}, "ids in gold"),
        ({"x": [TAGS]}, {"gold": build_frame([(0, None, 0, 1, "q")])}, "labels in gold"),
        ({"x": [TAGS]}, {"gold": build_frame([(0, None, 0, 6, "PER")])}, "item's length"),
        ({"x": [TAGS], "y": [TAGS[:4]]}, {}, "worker 'y'.*different lengths"),
        ({"x": [["PER"]]}, {}, "Invalid tag 'PER' in item 0 of worker 'x'"),
    ],
)
def test_invalid_input_names_cause(source, options, message):
    with pytest.raises(ValueError, match=message):
        fc.aggregate_spans(source, **options)


@pytest.mark.parametrize(
    "tags",
    [
        TAGS,
        ["I-PER", "I-PER", "O", "I-LOC", "O"],
        ["B-PER", "E-PER", "O", "S-LOC", "O"],
        ["B-PER", "L-PER", "O", "U-LOC", "O"],
    ],
)
def test_tag_schemes_give_same_spans(tags):
    result = fc.aggregate_spans({"x": [tags, None], "y": {0: tags}})
    assert get_offsets(result) == EXPECTED
    assert result.tag_table()["bio_tags"].tolist() == [TAGS]


def test_adjacent_spans_stay_separate():
    result = fc.aggregate_spans({"x": [["B-a", "B-a", "I-b", "S-b", "I-b"]]})
    assert [span[:2] for span in get_offsets(result)] == [(n, n + 1) for n in range(5)]


@pytest.mark.parametrize("form", ["frame", "csv", "jsonl", "parquet", "spaces"])
def test_table_of_tag_lists(tmp_path, form):
    source = pd.DataFrame(
        {"item": 0, "worker": ["x", "y"], "tokens": [TOKENS] * 2, "tags": [TAGS] * 2}
    )
    if form == "spaces":
        source = source.assign(tokens=" ".join(TOKENS), tags=" ".join(TAGS))
    elif form != "frame":
        frame, source = source, tmp_path / f"tags.{form}"
        frame.to_json(source, orient="records", lines=True) if form == "jsonl" else getattr(
            frame, f"to_{form}"
        )(source, index=False)
    result = fc.aggregate_spans(source)
    assert get_offsets(result) == EXPECTED
    assert result.span_table()["text"].tolist() == ["Zoë Zoë", "Köln"]


def format_conll(tokens=TOKENS):
    lines = [f"{token} NN\t{tag}\r\n" for token, tag in zip(tokens, TAGS, strict=True)]
    return "".join(["-DOCSTART- -X- O\r\n\r\n# SYM O\r\n\r\n\r\n", *lines])


@pytest.mark.parametrize("suffix", [".conll", ".txt", ".tsv"])
def test_directory_of_conll_files(write, suffix):
    paths = [write(format_conll(), f"{worker}{suffix}") for worker in "xy"]
    result = fc.aggregate_spans(paths[0].parent)
    assert get_spans(result) == [(1, *span) for span in EXPECTED]
    assert result.worker_table()[["worker", "item_count"]].values.tolist() == [["x", 2], ["y", 2]]
    assert fc.evaluate(result, paths[0]).f1 == 1


def test_misaligned_conll_files_name_line(write):
    paths = [write(format_conll(), "x.conll"), write(format_conll(TOKENS[::-1]), "y.conll")]
    with pytest.raises(InvalidSpanError, match=r"line 6 of .*y\.conll.*different texts"):
        fc.aggregate_spans(paths)
