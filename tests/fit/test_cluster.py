"""Fits on a multi-process Dask cluster on loopback equal local fits."""

import os
import signal
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd.fit.distributed.graph import ClusterGraph
from fastcrowd.simulation import Raters, simulate_rows
from tests.support.data import generate_irregular_rows
from tests.support.designs import DESIGNS

pytestmark = pytest.mark.filterwarnings("ignore:KOS is made for")

METHODS = {
    "majority": fc.Majority(),
    "kos": fc.KOS(),
    "kos rescaled": fc.KOS(iterations=70, seed=1),
    "kos regularised": fc.KOS(regularised=True, seed=1),
    "harmonic": fc.Harmonic(worker_priors={"w3": (9, 1)}),
    "harmonic leave-out": fc.Harmonic(self_influence=False),
    "dawid-skene": fc.DawidSkene(iterations=12),
    "mean-field": methods.create_method("mean-field", tolerance=0.01),
    "auto": methods.create_method("auto"),
}


@pytest.fixture(scope="module")
def client():
    settings = {"processes": True, "host": "127.0.0.1", "dashboard_address": None}
    settings |= {"threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        yield client


def generate_frame(n_classes):
    """Return shuffled rows with repeats and blanks, so that an item spans several partitions."""
    frame, _ = simulate_rows(600, 40, n_classes=n_classes)
    irregular = pd.DataFrame(generate_irregular_rows(0, n_classes), columns=frame.columns)
    frame = pd.concat([frame, irregular + np.array([5000, 100, 0])], ignore_index=True)
    frame = frame.assign(worker="w" + frame["worker"].astype(str)).astype({"label": "Int64"})
    frame.loc[frame["item"] == 17, "label"] = None
    return frame


def to_dask_frame(frame):
    partitions = [frame[:0], *(frame[start::4] for start in range(4)), frame[:0]]
    return dd.from_map(pd.DataFrame, partitions, meta=frame[:0])


def assert_results_equal(result, expected):
    table = result.item_table(proba=True).compute().sort_values("item", ignore_index=True)
    expected_table = expected.item_table()
    pd.testing.assert_frame_equal(
        table[expected_table.columns], expected_table, check_dtype=False, atol=1e-6
    )
    if expected.proba is not None:
        np.testing.assert_allclose(table.filter(like="proba_"), expected.proba, atol=1e-6)
    assert result.iterations == expected.iterations
    workers, votes = result.worker_table(), expected.votes.to_frame()
    matches_label = votes["label"] == votes["item"].map(expected_table.set_index("item")["label"])
    np.testing.assert_allclose(
        workers.pop("accuracy"),
        matches_label.groupby(votes["worker"]).mean()[workers["worker"]].astype(float),
    )
    expected_table = expected.worker_table()[workers.columns]
    pd.testing.assert_frame_equal(workers, expected_table, check_dtype=False, atol=1e-6)


@pytest.mark.parametrize("name", METHODS)
def test_cluster_matches_local_fit(client, name):
    method = METHODS[name]
    frame = generate_frame(2 if method.two_classes_only else 3)
    for gold in None, {3: 1, "4": 0, 17: 1, 5000: 0}:
        result = fc.aggregate(to_dask_frame(frame), method, gold=gold)
        expected = fc.aggregate(frame, method, gold=gold)
        assert_results_equal(result, expected)
        assert result.notes == expected.votes.notes


@pytest.mark.parametrize("name", ["majority", "kos", "harmonic", "dawid-skene", "auto"])
def test_empty_partitions_match_local_fit(client, name):
    for items in ["a"], list("abcdef"):
        frame = pd.DataFrame(
            {"item": items, "worker": 1, "label": ["x", *[None] * 5][: len(items)]}
        )
        assert_results_equal(fc.aggregate(to_dask_frame(frame), name), fc.aggregate(frame, name))


def test_column_detection_and_label_normalization_match_local_fit(client):
    frame = generate_frame(2).dropna().rename(columns={"item": "Task ID", "label": "verdict given"})
    label_variants = np.array(["cat", "dog", "Cat", " "])
    offsets = 2 * (np.arange(len(frame)) % 9 == 0)
    frame["verdict given"] = label_variants[frame["verdict given"].to_numpy(int) + offsets]
    options = {"method": "majority", "label": "verdict given", "gold": {3: "DOG"}}
    result, expected = fc.aggregate(to_dask_frame(frame), **options), fc.aggregate(frame, **options)
    assert result.classes.tolist() == ["cat", "dog"]
    assert result.notes == expected.votes.notes
    assert_results_equal(result, expected)


def test_parquet_output_and_prior_model(client, tmp_path):
    frame = generate_frame(3)
    result = fc.aggregate(to_dask_frame(frame), METHODS["dawid-skene"], repeats="keep")
    expected = fc.aggregate(frame, METHODS["dawid-skene"], repeats="keep")
    result.item_table().to_parquet(tmp_path, write_index=False)
    written = pd.read_parquet(tmp_path).sort_values("item", ignore_index=True)
    pd.testing.assert_frame_equal(written, expected.item_table())
    batch = frame[frame["item"] < 50]
    assert_results_equal(
        fc.aggregate(to_dask_frame(batch), prior=result.model),
        fc.aggregate(batch, prior=expected.model),
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "bsp"}, "bsp cannot run on a Dask frame.*harmonic"),
        ({"repeats": "first"}, "repeats for a Dask frame.*'first'"),
        ({"abstain": 0}, "abstain="),
        ({"callback": print}, "callback="),
        ({"method": fc.Harmonic(item_priors={1: (1, 2)})}, "item_priors"),
        ({"gold": {"unknown": 1}}, "none of the ids in gold"),
    ],
)
def test_unsupported_option_is_named_in_error(client, options, message):
    with pytest.raises(ValueError, match=message):
        fc.aggregate(to_dask_frame(generate_frame(2)), **options)


def test_multilabel_raises_after_string_conversion(client):
    frame = pd.DataFrame({"item": [1, 2], "worker": 1, "label": [[1, 2], [2]]})
    with pytest.raises(ValueError, match="multi-label answers"):
        fc.aggregate(dd.from_pandas(frame, 2), "majority")


@pytest.mark.parametrize("name", ["kos regularised", "auto"])
def test_killed_worker_is_recomputed(client, name, monkeypatch):
    method, frame = replace(METHODS[name], iterations=8), generate_frame(2)
    gather, calls = ClusterGraph.collect_partitions, []

    def gather_and_kill(crowd, function, *args):
        calls.append(function)
        if len(calls) == 7:
            worker_address, *_ = client.who_has(crowd.parts[:1])[crowd.parts[0].key]
            os.kill(client.run(os.getpid)[worker_address], signal.SIGKILL)
        return gather(crowd, function, *args)

    client.wait_for_workers(2)
    monkeypatch.setattr(ClusterGraph, "collect_partitions", gather_and_kill)
    result = fc.aggregate(to_dask_frame(frame), method)
    assert len(calls) > 8
    assert_results_equal(result, fc.aggregate(frame, method))


@pytest.mark.parametrize("convert_frame", [to_dask_frame, lambda frame: dd.from_pandas(frame, 2)])
@pytest.mark.parametrize("labels", [[True, None, False, False], [1, None, 0, 0]])
def test_object_columns_keep_their_values(client, convert_frame, labels):
    frame = pd.DataFrame(
        {"item": [1, 1, 2, 2], "worker": [7, 8] * 2, "label": labels}, dtype=object
    )
    dask_frame = convert_frame(frame)
    result = fc.aggregate(dask_frame[dask_frame["worker"].notnull()], "majority")
    table = result.item_table().compute().sort_values("item")
    assert repr([table["item"].tolist(), table["label"].tolist()]) == repr([[1, 2], labels[::2]])
    assert result.workers.tolist() == [7, 8]


@pytest.mark.parametrize(
    ("scale", "options"),
    [
        ("interval", {"gold": {3: 2.5, 17: 1.0}}),
        ("interval", {"method": "median"}),
        ("ordinal", {"scale": "ordinal", "classes": [1, 2, 3, 4, 5, 6]}),
        ("ordinal", {"scale": "ordinal", "method": "mean"}),
    ],
)
def test_ratings_match_local_fit(client, scale, options):
    frame, _ = simulate_rows(300, 20, scale=scale, crowd=Raters(careless=0.1, reversed=0.1))
    result, expected = fc.aggregate(to_dask_frame(frame), **options), fc.aggregate(frame, **options)
    assert result.scale == expected.scale == scale
    table = result.item_table().compute().sort_values("item", ignore_index=True)
    pd.testing.assert_frame_equal(table, expected.item_table(), check_dtype=False, atol=1e-6)
    workers = result.worker_table().drop(columns="votes")
    pd.testing.assert_frame_equal(workers, expected.worker_table()[workers.columns])
    if result.method.supports_prior:
        scores = (fitted.model.predict(frame[:50]).score for fitted in (result, expected))
        np.testing.assert_allclose(*scores)


def test_unknown_labels_are_dropped_and_free_text_raises(client):
    frame = generate_frame(3).dropna()
    model, batch = fc.aggregate(frame, "dawid-skene").model, frame.copy()
    batch.loc[batch["item"] == 3, "label"] = -7
    with pytest.warns(fc.VotesWarning, match="not -7"):
        result, expected = (
            fc.aggregate(votes, prior=model) for votes in (to_dask_frame(batch), batch)
        )
    assert_results_equal(result, expected)
    assert result.notes == expected.votes.notes
    with pytest.raises(ValueError, match="as free text and ids are"):
        fc.aggregate(
            to_dask_frame(frame.assign(label="text " + frame.index.astype(str))), "majority"
        )


@pytest.mark.parametrize(
    "design",
    [
        "cautious_workers_on_hard_items",
        "teams_with_their_own_batches",
        "rules_and_a_classifier",
        "one_judge_run_three_times",
        "a_quiz_with_a_few_experts",
        "sixty_classes",
        "random_gold_shows_the_expert",
    ],
)
def test_auto_designs_match_local_fit(client, design):
    votes, _, gold = DESIGNS[design](np.random.default_rng(0))
    frame, options = votes.to_frame(), {"gold": gold, "scale": "nominal"}
    result, expected = fc.aggregate(to_dask_frame(frame), **options), fc.aggregate(frame, **options)
    assert_results_equal(result, expected)
    np.testing.assert_allclose(
        result.model.predict(votes).proba, expected.model.predict(votes).proba, atol=1e-6
    )


def test_analysis_rejects_cluster_result(client):
    with pytest.raises(TypeError, match=r"frame\.compute"):
        fc.next_votes(fc.aggregate(to_dask_frame(generate_frame(2)), "majority"))


def test_evenly_split_repeats_raise_as_in_local_fit(client):
    frame = pd.DataFrame({"item": 1, "worker": 1, "label": ["cat", "dog"]})
    with pytest.raises(fc.NoVotesError, match="repeats='keep'"):
        fc.aggregate(to_dask_frame(frame), "majority")


def test_ordinal_prior_defines_grades_as_in_local_fit(client):
    frame, _ = simulate_rows(300, 20, scale="ordinal")
    model = fc.aggregate(frame, "bias-precision", scale="ordinal").model
    batch, options = frame[frame["label"] > frame["label"].min()], {"gold": {3: 2.4}}
    table = fc.aggregate(to_dask_frame(batch), prior=model, **options).item_table(True).compute()
    expected = fc.aggregate(batch, prior=model, **options).item_table(True)
    pd.testing.assert_frame_equal(
        table.sort_values("item", ignore_index=True), expected, check_dtype=False, atol=1e-6
    )
