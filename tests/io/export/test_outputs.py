"""No output replaces votes, gold or a filled review sheet."""

import gc
import json
from pathlib import Path

import pytest

import fastcrowd as fc
from fastcrowd.io.export.outputs import ProtectedFileError, check_output_path
from tests.support.tables import FRAME, JSON_LINES, LONG, WIDE

KINDS = ["model", "report", "review sheet", "result table"]
USER_FILES = {
    "long.csv": LONG,
    "upvotes.csv": "item,worker,label,votes\n1,ann,cat,12\n",
    "wide.csv": WIDE,
    "lines.jsonl": JSON_LINES,
    "lists.jsonl": '{"item": 1, "label": "x", "votes": ["x", "y"]}\n{"item": 2}\n',
    "votes.parquet": FRAME.to_parquet(),
    "counts.csv": "item,cat_votes,dog_votes\n1,2,0\n",
    "one-column.csv": "label\ncat\ndog\n",
    "gold.csv": "item,label\n1,cat\n",
    "review.csv": "item,votes,label,confidence,truth\n1,cat 2,cat,0.9,dog\n",
    "cp1252.csv": "item;votes;label;truth\n1;x;x;crème\n".encode("cp1252"),
    "corrected.csv": "item,label,confidence,votes,tied,Truth\n1,cat,0.9,2,False,dog\n",
    "export.json": '[{"data": {"votes": 1, "label": 1, "choices": []}, "annotations": []}]',
}


@pytest.fixture(scope="module")
def result():
    return fc.aggregate(FRAME, "dawid-skene")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", USER_FILES)
def test_user_data_is_protected(write, name, kind):
    with pytest.raises(ProtectedFileError, match=name):
        check_output_path(write(USER_FILES[name], name), kind)


@pytest.mark.parametrize("write_output", [fc.Result.save, fc.report, fc.review])
def test_writers_leave_votes_unchanged(write, result, write_output):
    with pytest.raises(ProtectedFileError):
        write_output(result, path := write(LONG))
    assert path.read_text("utf-8") == LONG


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_full_disk_raises_only_one_error_for_workbook(tmp_path, result):
    (path := tmp_path / "review.xlsx").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        fc.review(result, path)
    gc.collect()


def test_output_replaces_only_its_own_kind(tmp_path, result):
    names = ["model.npz", "report.html", "review.xlsx", "labels.csv"]
    paths = dict(zip(KINDS, (tmp_path / name for name in names), strict=True))
    result.save(paths["model"])
    fc.report(result, paths["report"])
    fc.review(result, paths["review sheet"])
    result.item_table().to_csv(paths["result table"], index=False)
    for kind, path in paths.items():
        assert check_output_path(path, kind) == path
        for other_kind in set(KINDS) - {kind}:
            with pytest.raises(ProtectedFileError):
                check_output_path(path, other_kind)


@pytest.mark.parametrize("content", ["", "\n", "placeholder"])
def test_file_without_data_is_replaceable(write, content):
    assert check_output_path(path := write(content), "model") == path


def test_dollar_signs_are_not_label_studio_variables(tmp_path):
    result = fc.aggregate(FRAME.replace({"crème": "$0-$10"}), "majority")
    fc.review(result, path := tmp_path / "tasks.json")
    choices = json.loads(path.read_bytes())[0]["data"]["choices"]
    assert choices == [{"value": "\uff040-\uff0410", "alias": "$0-$10"}, {"value": "None"}]
