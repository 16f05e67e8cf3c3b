"""A seeded fuzzer: a corrupted file gives votes or one of our errors, and never a misread."""

import csv
import gzip
import io
import json
import random
import traceback
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd.io.formats import dialect
from tests.io.platforms.test_platforms import EXPORTS, SAME_VOTES
from tests.support.tables import FRAME, JSON_LINES, LONG, NAMES, WIDE, to_sorted_rows

pytestmark = pytest.mark.filterwarnings("ignore::fastcrowd.VotesWarning")


def serialize(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def write_zip(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo("votes.csv"), LONG, zipfile.ZIP_DEFLATED)


NESTED = [{"id": item, "votes": rows.to_dict("records")} for item, rows in FRAME.groupby("item")]
SAMPLES = {name: (EXPORTS / name).read_bytes() for name in SAME_VOTES} | {
    "long.csv": LONG.encode(),
    "wide.csv": WIDE.encode(),
    "utf16.csv": LONG.encode("utf-16"),
    "lines.jsonl": JSON_LINES.encode(),
    "nested.json": json.dumps(NESTED).encode(),
    "split.json": FRAME.to_json(orient="split").encode(),
    "columns.json": FRAME.to_json().encode(),
    "votes.parquet": FRAME.to_parquet(),
    "votes.xlsx": serialize(lambda stream: FRAME.to_excel(stream, index=False)),
    "votes.npy": serialize(lambda stream: np.save(stream, np.eye(4, dtype=np.int8))),
    "votes.zip": serialize(write_zip),
    "votes.csv.gz": gzip.compress(LONG.encode(), mtime=0),
}
NOISE = [b"", b",", b"\t", b'"', b"\n", b"\0", b"\x81", b"[", b"}", b"\xff\xfe", b"\\ud800"]
SCALARS = [None, True, 1.5, 10**30, float("nan"), "", "x"]
UNEXPECTED_VALUES = [*SCALARS, [], [[]], [1, "a"], [None], {}, {"a": []}]
SEED = 0


def try_read(path, content):
    """Return the votes, or None if a `raise` statement of this package rejects the file."""
    path.write_bytes(content)
    try:
        return fc.read_votes(path, label=SAME_VOTES.get(path.name, [None])[0])
    except ValueError as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = Path(origin.filename).is_relative_to(Path(fc.__file__).parent)
        if not is_ours or not origin.line.startswith("raise "):
            raise
        return None


def corrupt_bytes(content, rng):
    start = rng.randrange(len(content))
    yield content[:start]
    yield content[:start] + rng.choice(NOISE) + content[start + rng.randrange(9) :]
    yield content[:start] + rng.randbytes(1) + content[start + 1 :]


@pytest.mark.parametrize("name", SAMPLES)
def test_corrupt_bytes_raise_only_our_errors(tmp_path, name):
    rng = random.Random(SEED)
    contents = [content for _ in range(40) for content in corrupt_bytes(SAMPLES[name], rng)]
    assert None in [try_read(tmp_path / name, content) for content in contents]


def replace_random_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(UNEXPECTED_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = replace_random_value(value[key], rng)
    return value


@pytest.mark.parametrize("name", [name for name in SAMPLES if ".json" in name])
def test_unexpected_json_types_raise_only_our_errors(tmp_path, name):
    rng, content = random.Random(SEED), SAMPLES[name]
    content = b"[%s]" % b",".join(content.splitlines()) if name.endswith(".jsonl") else content
    texts = [json.dumps(replace_random_value(json.loads(content), rng)) for _ in range(150)]
    assert None in [try_read(tmp_path / name, text.encode()) for text in texts]


@pytest.mark.parametrize("name", ["votes.zip", "votes.csv.gz", "votes.xlsx"])
def test_corrupt_file_with_checksum_is_rejected_or_read_exactly(tmp_path, name):
    rng, expected = random.Random(SEED), to_sorted_rows(try_read(tmp_path / name, SAMPLES[name]))
    for _ in range(40):
        for content in corrupt_bytes(SAMPLES[name], rng):
            votes = try_read(tmp_path / name, content)
            assert votes is None or to_sorted_rows(votes) == expected


@pytest.mark.parametrize("name", ["votes.csv", "votes.jsonl"])
def test_corrupt_line_does_not_change_other_lines(tmp_path, name):
    rng = random.Random(SEED)
    rows = [[f"i{index // 3}", f"w{index % 3}", rng.choice(["cat", "dog"])] for index in range(30)]
    if name.endswith(".csv"):
        header, lines = "item,worker,label\n", list(map(",".join, rows))
    else:
        header, lines = "", [json.dumps(dict(zip(NAMES, row, strict=True))) for row in rows]
    n_read = 0
    for _ in range(100):
        index = rng.randrange(len(rows))
        for corrupted in corrupt_bytes(lines[index].encode(), rng):
            body = [line.encode() for line in lines]
            body[index] = corrupted
            if (votes := try_read(tmp_path / name, header.encode() + b"\n".join(body))) is None:
                continue
            n_read += 1
            intact_pairs = {(row[0], row[1]): row[2] for row in rows[:index] + rows[index + 1 :]}
            actual = {(item, worker): label for item, worker, label in to_sorted_rows(votes)}
            # The corrupted line may become a conflicting repeat of one other vote.
            n_changed = sum(actual.get(pair) != label for pair, label in intact_pairs.items())
            assert n_changed <= votes.notes.get("repeated votes merged", 0) <= 1, corrupted
            assert len(actual) <= len(rows), corrupted
    assert n_read > 10


@pytest.mark.parametrize("seed", range(40))
def test_special_characters_round_trip_and_ragged_row_is_located(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(dialect, "BLOCK_CHARACTERS", 10 * seed + 1)
    rng, path = random.Random(seed), tmp_path / "votes.csv"
    alphabet = rng.sample("ab,;\t|\"'\n é", 4)
    rows = [[f"i{''.join(rng.choices(alphabet, k=4))}{index}", "w", "x"] for index in range(20)]
    csv_options = {"delimiter": rng.choice(",;\t"), "quoting": rng.choice([csv.QUOTE_ALL, 0])}

    def write_and_read():
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, **csv_options).writerows([NAMES, *rows])
        return fc.read_votes(path)

    assert sorted(write_and_read().items) == sorted(row[0] for row in rows)
    index = rng.randrange(len(rows))
    rows[index] = rng.choice([rows[index][:2], [*rows[index], "extra"]])
    line = 2 + sum(1 + row[0].count("\n") for row in rows[:index])
    with pytest.raises(ValueError, match=f"line {line} has"):
        write_and_read()
