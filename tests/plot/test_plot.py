"""The data that each plot draws, and its argument checks."""

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd import plot
from tests.support.panels import build_panel, simulate_with_random_workers

pytestmark = pytest.mark.filterwarnings(
    "ignore:KOS is made for", "ignore::fastcrowd.ConvergenceWarning", "error::RuntimeWarning"
)


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_worker_plot_draws_the_table(ax):
    result = fc.aggregate(simulate_with_random_workers(0)[0])
    assert plot.workers(result, ax=ax) is ax
    points = {points.get_label(): points.get_offsets()[:, 1] for points in ax.collections}
    guessers = result.worker_table().query("flag == 'guessing'")
    assert sorted(points["guessing"]) == sorted(guessers["accuracy"])


def test_worker_plot_takes_a_table_that_was_saved(ax, tmp_path):
    table = fc.aggregate(simulate_with_random_workers(0)[0]).worker_table()
    table.to_csv(path := tmp_path / "workers.csv", index=False)
    plot.workers(pd.read_csv(path, index_col="worker"), ax)
    points = [
        collection for collection in ax.collections if not collection.get_label().startswith("_")
    ]
    assert sum(len(collection.get_offsets()) for collection in points) == len(table)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda result: plot.workers(result.item_table()), r"not a worker table.*worker_table"),
        (lambda result: plot.workers(result.worker_table().astype(str)), "'votes', 'accuracy'"),
        (lambda result: plot.workers(result, "left"), "ax must be one matplotlib Axes"),
        (lambda result: plot.confidence(result.item_table()), "expected a Result"),
        (lambda result: plot.confidence(result, 95), "threshold must be"),
        (lambda result: plot.confusion(result.item_table()), "expected a Result"),
        (lambda result: plot.confusion(result, ["a"]), "one of result.workers"),
        (lambda result: plot.calibration(result.item_table(), {}), "expected a Result"),
        (lambda result: plot.convergence(result.item_table()), "expected a Result"),
    ],
)
def test_plot_rejects_invalid_argument(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(fc.aggregate(build_panel({"a": "xy", "b": "xy"})))


def test_worker_plot_samples_a_large_crowd(ax):
    plot.workers(fc.aggregate(fc.simulate(3000, 1500, graph="regular").votes), ax)
    assert "1,000 of 1,500" in ax.get_title("left")


def test_confidence_plot_counts_every_item(ax):
    plot.confidence(fc.aggregate(fc.simulate(300, 20).votes, "kos"), ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == 300


def test_confusion_plot_has_true_classes_in_rows(ax):
    result = fc.aggregate(build_panel({"a": "xxyy", "b": "xyyy"}), gold=dict(enumerate("xxyy")))
    plot.confusion(result, "b", ax)
    np.testing.assert_allclose(ax.images[0].get_array(), [[0.5, 0.5], [0, 1]])
    with pytest.raises(ValueError, match="no worker 'c'"):
        plot.confusion(result, "c", ax)


def test_calibration_plot_excludes_gold(ax):
    votes = build_panel({"a": "xxxx", "b": "xxxx", "c": "xxxy", "d": "xyyy"})
    truth = dict(enumerate("xxyx"))
    result = fc.aggregate(votes, "majority", gold={0: "x"})
    plot.calibration(result, truth, ax)
    assert ax.collections[-1].get_offsets().tolist() == [[0.5, 0.5], [0.75, 0.5]]
    with pytest.raises(ValueError, match="gold=False"):
        plot.calibration(result, {0: "x"}, ax)


def test_convergence_plot_counts_changed_labels(ax):
    votes, _ = fc.simulate(500, 20)
    labels = [fc.aggregate(votes, fc.DawidSkene(iterations=n)).labels for n in (1, 2, 3)]
    plot.convergence(fc.aggregate(votes, fc.DawidSkene(iterations=3)), ax)
    assert ax.lines[0].get_ydata().tolist() == np.count_nonzero(np.diff(labels, axis=0), 1).tolist()


def test_plots_of_ratings_draw_scores(ax):
    votes, truth = fc.simulate(100, 20, scale="interval")
    result = fc.aggregate(votes)
    plot.workers(result, ax)
    plot.calibration(result, truth, ax)
    raters, *_, items = (sorted(points.get_offsets().tolist()) for points in ax.collections)
    assert raters == sorted(result.worker_table()[["bias", "spread"]].to_numpy().tolist())
    assert items == sorted(np.column_stack([result.score, truth]).tolist())
    changes = plot.convergence(result, ax).lines[-1].get_ydata()
    assert changes[0] > changes[-1] > 0


def test_forecast_plot_draws_the_table(ax):
    result = fc.aggregate(fc.simulate(200, 9, 3).votes)
    table = fc.forecast_accuracy(result)
    (line,) = plot.forecast(result, ax).lines
    np.testing.assert_allclose(line.get_xydata(), table[["vote_count", "accuracy"]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (table["low"].min(), table["high"].max())
