"""The command, plot, report, crowd-kit adapters and `aggregate` on comparisons."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy.special import softmax

import fastcrowd as fc
from fastcrowd.cli import main
from fastcrowd.simulation import simulate_comparisons
from tests.ranking import oracle


@pytest.fixture(scope="module")
def log():
    return simulate_comparisons(25, 3_000, 10, guesser_proportion=0.2)[0]


def test_command_writes_the_tables_and_the_report(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.rename(columns={"left": "first", "right": "second"}).to_csv("log.csv", index=False)
    command = "rank log.csv --left first --right second --cluster-by worker --no-side-bias "
    command += "-o items.csv --workers workers.csv --report page.html"
    invocation = CliRunner().invoke(main, command)
    assert invocation.exit_code == 0, invocation.output
    expected = fc.rank_items(log, cluster_by="worker", side_bias=False)
    pd.testing.assert_frame_equal(pd.read_csv("items.csv"), expected.item_table())
    assert pd.read_csv("workers.csv")["flag"].dropna().index.tolist() == [0, 1]
    assert "Workers to review" in (tmp_path / "page.html").read_text("utf-8")


def test_command_does_not_overwrite_its_input(log, tmp_path):
    log.to_csv(path := tmp_path / "log.csv", index=False)
    invocation = CliRunner().invoke(main, ["rank", str(path), "-o", str(path)])
    assert invocation.exit_code != 0 and pd.read_csv(path).equals(log)


def test_leaderboard_draws_the_best_items_and_their_intervals(log):
    ranking = fc.rank_items(log)
    axes, best = fc.plot.leaderboard(ranking, Figure().subplots()), ranking.item_table().head(20)
    assert [int(label.get_text()) for label in axes.get_yticklabels()] == best["item"].tolist()
    segments = np.array(axes.collections[0].get_segments())
    np.testing.assert_allclose(segments[:, :, 0], best[["score_low", "score_high"]])


def test_report_escapes_item_names(tmp_path):
    ranking = fc.rank_items({"left": ["<script>$x"], "right": ["b"], "label": ["left"]})
    fc.report(ranking, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;$x" in page and "<script>" not in page


def test_crowdkit_adapters(log):
    data = log.assign(label=log["left"].where(log["label"] == "left", log["right"]))
    expected = softmax(oracle.fit_zermelo(log, 25))
    np.testing.assert_allclose(
        fc.crowdkit.BradleyTerry(n_iter=10).fit_predict(data), expected, 1e-6
    )
    assert fc.crowdkit.BradleyTerry(10).fit_predict(data[:1])[data["label"][0]] > 0.99
    assert fc.crowdkit.BradleyTerry(10).fit_predict(data[:0]).empty
    noisy = fc.crowdkit.NoisyBradleyTerry().fit(data)
    assert noisy.scores_.idxmax() == expected.argmax()
    assert (noisy.skills_ < 0.5).tolist() == [True] * 2 + [False] * 8


def test_aggregate_names_rank_items(log):
    votes = fc.aggregate(log.assign(item=log.index), "majority").votes
    assert any("rank_items" in note for note in votes.notes)
    with pytest.raises(ValueError, match="use rank_items"):
        fc.aggregate(log)
