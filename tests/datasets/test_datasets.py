"""Downloads from a mock mirror on loopback, and the accuracy table example."""

import hashlib
import runpy
import shutil
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from fastcrowd import datasets
from tests.support.data import ROOT, get_real_data_path

VOTES = b"item,worker,label\n1,a,0\n1,b,0\n1,b,0\n2,a,1\n"
TRUTH = b"item,truth\n1,0\n2,1\n3,1\n"


@pytest.fixture
def mock_mirror(tmp_path, monkeypatch):
    """Yield the served directory, the requested paths, and `fetch` bound to this server."""
    root, requested_paths = tmp_path / "site", []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        mirror = f"http://127.0.0.1:{server.server_port}/"
        yield (
            root,
            requested_paths,
            partial(datasets.fetch, folder=tmp_path / "cache", mirror=mirror),
        )
        server.shutdown()


@pytest.fixture
def dataset_directory(mock_mirror, monkeypatch):
    directory = mock_mirror[0] / "some set"
    directory.mkdir(parents=True)
    (directory / "label.csv").write_bytes(VOTES)
    (directory / "truth.csv").write_bytes(TRUTH)
    source = {
        "path": "some%20set",
        "credit": "a test",
        "votes_sha256": hashlib.sha256(VOTES).hexdigest(),
        "truth_sha256": hashlib.sha256(TRUTH).hexdigest(),
    }
    monkeypatch.setattr(datasets, "_read_sources", lambda: {"toy": source})
    return directory


def test_dataset_is_downloaded_once(mock_mirror, dataset_directory):
    _, requested_paths, fetch = mock_mirror
    votes, truth, credit = fetch("toy")
    assert (votes.n_votes, truth.to_dict(), credit) == (3, {1: 0, 2: 1}, "a test")
    assert fetch("toy", repeats="keep").votes.n_votes == 4
    assert requested_paths == ["/some%20set/label.csv", "/some%20set/truth.csv"]


def test_corrupt_cached_file_is_replaced(mock_mirror, dataset_directory, tmp_path):
    fetch = mock_mirror[2]
    fetch("toy")
    (tmp_path / "cache/toy/votes.csv").write_bytes(VOTES[:-6])
    assert fetch("toy").votes.n_items == 2


def test_download_with_wrong_checksum_is_discarded(mock_mirror, dataset_directory, tmp_path):
    (dataset_directory / "label.csv").write_bytes(VOTES + b"2,b,0\n")
    with pytest.raises(datasets.DownloadError, match=r"SHA256 hash"):
        mock_mirror[2]("toy")
    assert not (tmp_path / "cache/toy/votes.csv").exists()


def test_download_error_names_destination_path(mock_mirror, dataset_directory):
    (dataset_directory / "truth.csv").unlink()
    with pytest.raises(ValueError, match=r"404.*save that file as .*truth.csv"):
        mock_mirror[2]("toy")


def test_unknown_name_error_lists_valid_names(mock_mirror):
    with pytest.raises(ValueError, match=r"'bluebird'.*not 'blue'"):
        mock_mirror[2]("blue")


def test_checksums_match_real_datasets(mock_mirror, tmp_path):
    _, requested_paths, fetch = mock_mirror
    for name in datasets.names():
        shutil.copytree(get_real_data_path(name), tmp_path / "cache" / name)
        assert len(fetch(name).truth) > 100
    assert not requested_paths


def test_load_error_names_missing_file_or_column(tmp_path):
    (tmp_path / "votes.csv").write_bytes(VOTES)
    with pytest.raises(ValueError, match=r"truth.csv does not exist"):
        datasets.load(tmp_path)
    (tmp_path / "truth.csv").write_bytes(b"item,label\n1,0\n")
    with pytest.raises(ValueError, match="columns item and truth"):
        datasets.load(tmp_path)


@pytest.mark.parametrize("is_local", [False, True])
def test_accuracy_table_example_prints_scores(
    mock_mirror, dataset_directory, tmp_path, monkeypatch, capsys, is_local
):
    monkeypatch.setattr(datasets, "fetch", mock_mirror[2])
    options = ["--methods", "bwa"]
    if is_local:
        datasets.fetch("toy")
        options += ["--folder", str(tmp_path / "cache")]
    monkeypatch.setattr(sys, "argv", ["accuracy_table.py", *options])
    runpy.run_path(str(ROOT / "examples/accuracy_table.py"), run_name="__main__")
    assert ["toy", "100.0", "100.0"] in map(str.split, capsys.readouterr().out.splitlines())
