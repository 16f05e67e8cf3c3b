"""The contract that every registered method must satisfy."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd.methods.confusion import cells
from fastcrowd.simulation import simulate_rows
from tests.support.data import build_votes, generate_irregular_rows

pytestmark = pytest.mark.filterwarnings(
    "ignore:KOS is made for", "ignore::fastcrowd.ConvergenceWarning", "error::RuntimeWarning"
)

VARIANTS = {name: (name, {}) for name in methods.CLASS_NAMES} | {
    "kos-regularised": ("kos", {"regularised": True, "seed": 1}),
    "kos-self": ("kos", {"self_influence": True, "seed": 1}),
    "harmonic-leave-out": ("harmonic", {"self_influence": False}),
    "bsp-self": ("bsp", {"self_influence": True}),
    "bsp-two-coin": ("bsp", {"two_coin": True}),
    "dawid-skene-variational": ("dawid-skene", {"estimate": "variational"}),
}
RATING_VARIANTS = {name: (name, {}) for name in methods.NAMES if name not in VARIANTS}
NEEDS_GOLD = {"clubs"}


@pytest.fixture(params=VARIANTS | RATING_VARIANTS)
def method(request):
    name, parameters = (VARIANTS | RATING_VARIANTS)[request.param]
    return methods.create_method(name, **parameters)


def run_method(votes, method, **options):
    """Aggregate, with the first items' majority labels as gold if the method requires gold.

    A method for ratings takes the classes as grades, and so gives both labels and scores.
    """
    if method.returns_scores:
        votes = votes.declare_scale("ordinal")
    if method.name in NEEDS_GOLD and "gold" not in options:
        majority = fc.aggregate(votes, "majority")
        options["gold"] = dict(zip(majority.items[:20], majority.labels[:20], strict=True))
    return fc.aggregate(votes, method, **options)


def choose_class_count(method):
    return 2 if method.two_classes_only else 3


def assert_results_equal(result, other):
    np.testing.assert_array_equal(result.items, other.items)
    np.testing.assert_array_equal(result.labels, other.labels)
    np.testing.assert_array_equal(result.tied, other.tied)
    np.testing.assert_array_equal(result.proba, other.proba)
    for name in "score", "score_low", "score_high":
        np.testing.assert_array_equal(getattr(result, name), getattr(other, name))


def test_is_frozen(method):
    with pytest.raises(FrozenInstanceError):
        method.name = "other"


def test_result_is_aligned_and_consistent(method):
    votes = build_votes(generate_irregular_rows(0, choose_class_count(method)))
    result = run_method(votes, method)
    assert len(result.labels) == len(result.item_table()) == votes.n_items
    assert result.worker_table()["votes"].sum() == votes.n_votes
    assert result.iterations >= 1
    if result.proba is not None:
        assert result.proba.shape == (votes.n_items, len(votes.classes))
        assert (result.proba >= 0).all()
        np.testing.assert_allclose(result.proba.sum(axis=1), 1)
        np.testing.assert_allclose(result.confidence, result.proba.max(axis=1), rtol=1e-8)


def test_recovers_truth_from_accurate_workers(method):
    options = {
        "n_classes": choose_class_count(method),
        "scale": "ordinal" if method.returns_scores else None,
    }
    frame, truth = simulate_rows(400, 40, 9, graph="random", **options)
    result = run_method(fc.Votes.from_frame(frame), method)
    assert (abs(result.labels - truth.to_numpy()) < 0.75).mean() > 0.9


def test_result_is_independent_of_row_order_and_global_rng(method):
    rows = [
        (f"q{i}x", f"w{w}", k) for i, w, k in generate_irregular_rows(1, choose_class_count(method))
    ]
    rows += [(item, worker, 0) for item, worker, _ in rows[::7]]
    shuffled = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    for repeats in "merge", "keep":
        assert_results_equal(
            *(
                run_method(build_votes(ordering, repeats=repeats), method)
                for ordering in (rows, shuffled)
            )
        )
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_sparse_cells_match_dense_cells(method, monkeypatch):
    votes, _ = fc.simulate(300, 1_000)
    dense = run_method(votes, method)
    monkeypatch.setattr(cells, "_MAX_DENSE_WORKERS", 0)
    sparse = run_method(votes, method)
    np.testing.assert_array_equal(sparse.labels, dense.labels)
    np.testing.assert_allclose(sparse.confidence, dense.confidence, atol=1e-9)


def test_result_is_independent_of_thread_count(method, eager_threads):
    votes, _ = fc.simulate(25_000, 300, n_classes=choose_class_count(method))
    if hasattr(method, "iterations"):
        method = replace(method, iterations=4)
    assert_results_equal(run_method(votes, method, threads=1), run_method(votes, method, threads=3))


def test_gold_item_keeps_its_label(method):
    rows = [(item, worker, item % 2) for item in range(8) for worker in range(4)]
    result = run_method(build_votes([*rows, (8, 0, None)]), method, gold={0: 1, 1: 1, 2: 0, 8: 1})
    assert result.labels[[0, 1, 2, 8]].tolist() == [1, 1, 0, 1]
    assert result.confidence[[0, 1, 2, 8]].tolist() == [1, 1, 1, 1]
    assert result.item_table()["gold"].tolist() == [True] * 3 + [False] * 5 + [True]


@pytest.mark.parametrize(
    "rows",
    [
        [("a", "w", "x")],
        [(item, "w", "xy"[item % 2]) for item in range(6)],
        [(item, worker, "x") for item in range(3) for worker in range(3)],
    ],
    ids=["one vote", "one worker", "one class"],
)
def test_minimal_inputs_are_accepted(method, rows):
    result = run_method(build_votes(rows), method)
    assert result.labels.tolist() == list({item: label for item, _, label in rows}.values())
    assert result.proba is None or np.isfinite(result.proba).all()


def test_nodes_without_votes_do_not_change_labels(method):
    rows = generate_irregular_rows(2)
    result = run_method(build_votes([*rows, (5000, 0, None), (5001, 99, 0), (5001, 99, 1)]), method)
    assert result.labels[-2:].tolist() == [None, None]
    assert not result.tied[-2:].any()
    assert result.proba is None or np.isfinite(result.proba).all()
    if method.name not in NEEDS_GOLD:
        assert result.labels[:-2].tolist() == run_method(build_votes(rows), method).labels.tolist()


def test_high_degree_item_does_not_underflow(method):
    if method.name == "clubs":  # Overflow would show in the first draws.
        method = replace(method, chains=2, warmup=25, draws=25)
    rng = np.random.default_rng(0)
    workers = np.tile(np.arange(5_000), 4)
    items = np.repeat(np.arange(4), 5_000)
    votes = fc.Votes(items, workers, (items % 2) ^ (rng.random(len(items)) < 0.3))
    result = run_method(votes, method, gold={0: 0, 1: 1})
    assert result.labels.tolist() == [0, 1, 0, 1]
    assert result.proba is None or np.isfinite(result.proba).all()


def test_class_count_error_lists_valid_methods(method):
    votes = build_votes(generate_irregular_rows(3, 4))
    if method.two_classes_only:
        with pytest.raises(ValueError, match=r"two classes, but there are 4.*dawid-skene"):
            run_method(votes, method)
    else:
        assert run_method(votes, method).classes.tolist() == [0, 1, 2, 3]


def test_callback_runs_each_iteration_without_side_effects(method):
    votes, events = build_votes(generate_irregular_rows(4)), []
    if hasattr(method, "iterations"):
        method = replace(method, iterations=5)
    result = run_method(votes, method, callback=lambda *event: events.append(event))
    assert [iteration for iteration, _ in events] == list(range(1, result.iterations + 1))
    np.testing.assert_array_equal(events[-1][1], result.labels)
    assert_results_equal(result, run_method(votes, method))


def test_result_round_trips_through_pickle(method):
    result = run_method(build_votes(generate_irregular_rows(5)), method)
    assert_results_equal(pickle.loads(pickle.dumps(result)), result)


def test_loaded_model_predicts_identically(method, tmp_path):
    n_classes = choose_class_count(method)
    result = run_method(build_votes(generate_irregular_rows(6, n_classes)), method)
    if not method.supports_prior:
        with pytest.raises(ValueError, match="use one of"):
            result.save(tmp_path / "model")
        return
    result.save(tmp_path / "model")
    batch = build_votes([(i, w + 5, k) for i, w, k in generate_irregular_rows(7, n_classes)])
    loaded = fc.load(tmp_path / "model")
    assert_results_equal(loaded.predict(batch), result.model.predict(batch))
    assert_results_equal(fc.aggregate(batch, prior=loaded), fc.aggregate(batch, prior=result.model))


def test_prior_state_weights_workers_by_accuracy(method):
    if not method.supports_prior:
        pytest.skip("does not support a prior")
    rng = np.random.default_rng(0)
    accuracy = {"good": 0.97, "fine": 0.85, "fair": 0.85, "poor": 0.55}
    rows = [
        (item, worker, (item % 2) ^ int(rng.random() > probability))
        for item in range(400)
        for worker, probability in accuracy.items()
    ]
    gold = {item: item % 2 for item in range(100)}
    model = run_method(build_votes(rows), method, gold=gold).model
    batch = [(0, "good", 0), (0, "poor", 1), (1, "good", 1), (1, "poor", 0)]
    batch = build_votes([*batch, (2, "new", 1), (3, "new", 0)])
    assert model.predict(batch).labels.tolist() == [0, 1, 1, 0]
    refit = fc.aggregate(batch, prior=model)
    assert refit.labels.tolist() == [0, 1, 1, 0]
    assert set(refit.model.workers) == {*accuracy, "new"}
