"""Arbitrary small tables are read, or refused with one of the package's own errors."""

import random
import traceback
import warnings

import pytest

import fastcrowd as fc

HEADINGS = "item id text post_id worker user judge label labels rater1 rater2 rater1_pet rater2_pet"
HEADINGS += " ann bob a_x a_y b_x b_y img1 img2 tag1 tag2 n_cat n_dog q1 q2 gold time name sheet"
CELLS = [
    ["0", "1"],
    ["0", "1", "2", "3", "-1", ""],
    ["x", "y", ""],
    [""],
    [f"p{number}" for number in range(30)],
    ["0.5", "1.25", "7"],
    ["\"['x', 'y']\"", "['x']", "[]"],
    ['"{""by"": ""ann"", ""label"": 1}"', ""],
    ["x;x", "x;y"],
]
OPTIONS = [
    *[{}] * 6,
    {"format": "wide"},
    {"worker": False},
    {"item": False},
    {"label": "*"},
    {"label": 1},
    {"header": False},
    {"keep": "*"},
    {"worker_per_file": True},
    *({layout: "*"} for layout in ("worker_columns", "item_columns", "class_columns")),
]


@pytest.mark.parametrize("seed", range(4))
def test_only_deliberate_errors_are_raised(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(50):
        names = rng.sample(HEADINGS.split(), rng.randint(1, 6))
        pools = rng.choices(rng.sample(CELLS, 3), k=len(names))
        paths = [tmp_path / f"{name}.csv" for name in "ab"[: rng.choice([1, 1, 2])]]
        for path in paths:
            rows = [map(rng.choice, pools) for _ in range(rng.choice([0, 1, 3, 12]))]
            path.write_text("\n".join(map(",".join, [names, *rows])) + "\n")
        try:
            with warnings.catch_warnings(action="error"):
                warnings.simplefilter("ignore", fc.VotesWarning)
                fc.read_votes(paths, **rng.choice(OPTIONS))
        except ValueError as error:
            origin = traceback.extract_tb(error.__traceback__)[-1]
            assert "fastcrowd" in origin.filename and origin.line.startswith("raise"), error
