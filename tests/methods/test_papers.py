"""The examples that rerun the papers."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from fastcrowd.simulation import simulate_rows
from tests.support.data import ROOT, get_real_data_path

pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("ignore:KOS is made for")


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "papers")
    return import_module


def write_annotations(path, answers):
    """Write a file shaped like PAN-WVC-10's, from each edit's answers in order of time."""
    start = pd.Timestamp("2010-02-25", tz="UTC")  # The dates do not sort as text.
    rows = [
        (edit, worker, answer, 1500, f"{start + pd.Timedelta(days=worker):%a %b %d %T GMT %Y}")
        for edit, edit_answers in answers.items()
        for worker, answer in enumerate(edit_answers)
    ]
    columns = ["editid", "annotatorid", "class", "decisiontime", "submittime"]
    pd.DataFrame(rows, columns=columns).sample(frac=1, random_state=0).to_csv(path, index=False)
    return path


def test_wikipedia_protocol_selects_first_votes(import_example, tmp_path):
    answers = {
        1: ["dunno"] + ["vandalism"] * 5 + ["regular"] * 21,
        2: ["regular"] * 2 + ["vandalism"] * 30,
        3: ["regular"] * 25 + ["dunno"] * 5,  # Too few votes.
        4: ["regular", "vandalism"] * 15,  # No majority.
    }
    votes, truth = import_example("wikipedia").read_dataset(
        write_annotations(tmp_path / "a.csv", answers)
    )
    assert truth.to_dict() == {1: "regular", 2: "vandalism"}
    assert votes.to_frame().to_numpy().tolist() == [
        *([1, worker, "vandalism"] for worker in range(1, 6)),
        *([2, worker, answers[2][worker]] for worker in range(5)),
    ]


def test_all_experiments_run_on_generated_files(import_example, tmp_path, capsys):
    for name in "rte", "temp", "duchenne":
        (tmp_path / name).mkdir()
        rows, truth = simulate_rows(40, 10, 10, graph="regular")
        rows.to_csv(tmp_path / name / "votes.csv", index=False)
        truth.to_csv(tmp_path / name / "truth.csv")
    answers = np.random.default_rng(0).choice(["regular", "vandalism"], (20, 27))
    wikipedia = write_annotations(tmp_path / "a.csv", dict(enumerate(answers)))

    output_directory = tmp_path / "out"
    import_example("rerun").main(
        [str(tmp_path), f"--wikipedia={wikipedia}", f"--out={output_directory}", "--runs=2"]
    )
    assert {path.name for path in output_directory.iterdir()} == {
        f"figure-{n}.png" for n in range(4, 17)
    }
    printed = capsys.readouterr().out
    for table in "1, wikipedia", "1, duchenne", "I, set A", "II, set B", "III", "IV":
        assert f"Table {table}" in printed
    assert "nan" not in printed.lower()


def test_missing_dataset_exits_before_writing(import_example, tmp_path, capsys):
    with pytest.raises(SystemExit):
        import_example("rerun").main([str(tmp_path), f"--out={tmp_path / 'out'}"])
    assert "votes.csv" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_gain_over_majority_on_rte_is_significant(import_example):
    real = import_example("real")
    table = real.build_table_1(*real.read_dataset(get_real_data_path("rte")), 2)
    assert table.loc["Harmonic", "average_recall"] == pytest.approx(0.929, abs=0.005)
    assert (table.loc[["EM", "EM-AMF", "Harmonic", "BSP"], "low"] > 0).all()


def test_five_rte_workers_have_the_posters_profile(import_example):
    poster = import_example("poster")
    rows, truth = poster.select_shared_items(
        *import_example("real").read_dataset(get_real_data_path("rte"))
    )
    assert len(truth) == 280
    overall = poster.build_table_iii(rows, truth).loc["overall"]
    np.testing.assert_allclose(overall, [19.60, 52.28, 47.71, 50.32, 53.59], atol=3.5)
