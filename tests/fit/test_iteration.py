"""`iterate_fit`, priors as arrays, and methods from outside the package."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd.methods.base import Schedule
from fastcrowd.methods.message_passing import kos
from tests.support import naive
from tests.support.data import ROOT

GOLD = {0: 1, 3: 0}


@pytest.fixture(scope="module")
def votes():
    return fc.simulate(24, 12, 4, graph="regular", seed=1).votes


def sum_other_votes(messages, values, side, self_influence):
    totals = values.groupby(messages[side]).transform("sum")
    return totals if self_influence else totals - values


@pytest.mark.parametrize("name", [name for name in methods.NAMES if name != "clubs"])
def test_last_state_equals_result_and_earlier_states_are_unchanged(votes, name):
    states = list(fc.iterate_fit(votes, name, gold=GOLD))
    tables = [state.item_table(proba=True) for state in fc.iterate_fit(votes, name, gold=GOLD)]
    result = fc.aggregate(votes, name, gold=GOLD)
    assert [state.iteration for state in states] == list(range(1, result.iterations + 1))
    assert states[-1].converged == result.converged
    pd.testing.assert_frame_equal(tables[-1], result.item_table(proba=True))
    pd.testing.assert_frame_equal(states[-1].worker_table(), result.worker_table())
    pd.testing.assert_frame_equal(states[0].item_table(proba=True), tables[0])
    assert (states[0].messages is not None) == (name in ("kos", "harmonic", "bsp", "bp"))


@pytest.mark.filterwarnings("ignore::fastcrowd.ConvergenceWarning")
def test_clubs_has_a_model_only_after_sampling(votes):
    method = fc.CLUBS(warmup=5, draws=10)
    first, last = fc.iterate_fit(votes, method, gold=GOLD)
    np.testing.assert_array_equal(last.proba, fc.aggregate(votes, method, gold=GOLD).proba)
    assert last.model.method == method
    with pytest.raises(ValueError, match="no model before"):
        _ = first.model


def test_state_equals_fit_with_that_iteration_count(votes):
    for state in list(fc.iterate_fit(votes, fc.BSP(iterations=4))):
        result = fc.aggregate(votes, fc.BSP(iterations=state.iteration))
        np.testing.assert_allclose(state.item_beta, result.item_beta)
        np.testing.assert_allclose(state.worker_beta, result.worker_beta)


@pytest.mark.parametrize("regularised", [False, True])
@pytest.mark.parametrize("self_influence", [False, True])
@pytest.mark.parametrize("seed", [None, 3])
def test_kos_messages_and_scores_follow_the_equations(votes, regularised, self_influence, seed):
    method = fc.KOS(iterations=5, regularised=regularised, self_influence=self_influence, seed=seed)
    expected_to_item = 1.0 if seed is None else None
    for state in fc.iterate_fit(votes, method):
        messages = state.messages
        signs = 2 * messages["label"] - 1
        if expected_to_item is not None:
            np.testing.assert_allclose(messages["to_item"], expected_to_item, atol=1e-8)
        terms = signs * messages["to_item"]
        scores = terms.groupby(messages["item"]).sum()
        np.testing.assert_allclose(state.item_table()["item_score"], scores, atol=1e-8)
        to_worker = sum_other_votes(messages, terms, "item", self_influence) / (1 + regularised)
        np.testing.assert_allclose(messages["to_worker"], to_worker, atol=1e-8)
        expected_to_item = sum_other_votes(messages, signs * to_worker, "worker", self_influence)


def test_kos_messages_are_rescaled_with_the_scores(votes):
    *_, state = fc.iterate_fit(votes, fc.KOS(iterations=300))
    messages = state.messages
    assert messages["to_item"].abs().max() < 2 * kos._MAX_MESSAGE
    scores = ((2 * messages["label"] - 1) * messages["to_item"]).groupby(messages["item"]).sum()
    np.testing.assert_allclose(state.item_table()["item_score"], scores, rtol=1e-6)


@pytest.mark.parametrize("self_influence", [False, True])
@pytest.mark.parametrize(
    ("method_class", "rule"),
    [(fc.Harmonic, naive.update_harmonic_beta), (fc.BSP, naive.update_bsp_beta)],
)
def test_beta_messages_match_the_oracle(votes, method_class, rule, self_influence):
    method = method_class(iterations=3, self_influence=self_influence)
    to_item = np.full(votes.n_votes, 0.6)  # The centered mean of the prior Beta(4, 1).
    for state in fc.iterate_fit(votes, method, gold=GOLD):
        messages = state.messages
        rows = messages[["item", "worker", "label"]].to_numpy().tolist()
        signs = np.array(naive.get_signs(rows))
        _, to_worker = naive.update_nodes(
            rule, rows, naive.ITEM, lambda _: (1, 1), signs * to_item, self_influence
        )
        to_worker = (2 * messages["item"].map(GOLD) - 1).fillna(pd.Series(to_worker))
        np.testing.assert_allclose(messages["to_item"], to_item, atol=1e-8)
        np.testing.assert_allclose(messages["to_worker"], to_worker, atol=1e-8)
        _, to_item = naive.update_nodes(
            rule, rows, naive.WORKER, lambda _: (4, 1), signs * to_worker, self_influence
        )


def test_two_coin_bsp_has_a_message_for_each_coin(votes):
    first, second = fc.iterate_fit(votes, fc.BSP(iterations=2, two_coin=True))
    columns = ["to_item_negative", "to_item_positive"]
    np.testing.assert_allclose(first.messages[columns], 0.6)
    assert not np.allclose(*second.messages[columns].to_numpy().T)


def test_bp_messages_give_the_log_odds(votes):
    for state in list(fc.iterate_fit(votes, fc.BP(iterations=3))):
        messages = state.messages
        terms = 2 * np.arctanh((2 * messages["label"] - 1) * messages["to_item"])
        log_odds = np.log(state.proba[:, 1] / state.proba[:, 0])
        np.testing.assert_allclose(log_odds, terms.groupby(messages["item"]).sum(), atol=1e-9)
        expected = np.tanh(sum_other_votes(messages, terms, "item", False) / 2)
        np.testing.assert_allclose(messages["to_worker"], expected, atol=1e-9)


def test_messages_keep_vote_labels_and_follow_the_positive_class(votes):
    default, flipped = (next(fc.iterate_fit(votes, "bsp", positive=label)) for label in (1, 0))
    pd.testing.assert_frame_equal(flipped.messages.iloc[:, :3], votes.to_frame(), check_dtype=False)
    np.testing.assert_allclose(flipped.messages["to_worker"], -default.messages["to_worker"])


@pytest.mark.parametrize("label", ["tags", ["tags", "pet"]])
def test_several_questions_or_options_raise_before_iteration(label):
    rows = {"item": [1, 2], "worker": ["a", "a"], "pet": ["cat", "dog"], "tags": [["x", "y"], []]}
    with pytest.raises(ValueError, match="one single-label question"):
        fc.iterate_fit(rows, label=label)


class Countdown(fc.Method, fc.Fit):
    """A method that is its own fit. Each step's change is 1 less than the previous one."""

    name, step_count = "countdown", 0

    def get_schedule(self, graph):
        return Schedule(10, stop_early=True)

    def start(self, graph, prior_state=None):
        self.graph = graph
        return self

    def step(self):
        self.step_count += 1
        return 3 - self.step_count

    def compute_scores(self):
        return self.graph.build_label_table().toarray()


def test_iterations_run_only_on_request(votes):
    states = fc.iterate_fit(votes, method := Countdown())
    assert (next(states).iteration, next(states).iteration, method.step_count) == (1, 2, 1)
    assert [state.converged for state in states] == [False, True]


def test_example_method_follows_its_equations(votes):
    method = runpy.run_path(ROOT / "examples/custom_method.py")["BoundedKOS"](iterations=3)
    to_item = 1.0
    for state in fc.iterate_fit(votes, method):
        messages = state.messages
        signs = 2 * messages["label"] - 1
        to_worker = np.tanh(sum_other_votes(messages, signs * to_item, "item", False))
        np.testing.assert_allclose(messages["to_worker"], to_worker, atol=1e-12)
        degrees = messages.groupby("worker")["item"].transform("size")
        to_item = (1 + sum_other_votes(messages, signs * to_worker, "worker", False)) / degrees
    table = fc.compare(votes, [method], dict(zip(state.items, state.labels, strict=True)))
    assert table[["method", "accuracy"]].to_numpy().tolist() == [["bounded-kos", 1]]


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (fc.BSP(), "worker_priors"),
        (fc.BSP(), "item_priors"),
        (fc.Harmonic(), "worker_priors"),
        (fc.BP(), "worker_priors"),
        (fc.DawidSkene(one_coin=True), "worker_priors"),
        (fc.GLAD(), "ability_means"),
    ],
)
def test_array_prior_equals_prior_by_id(votes, method, name):
    first = fc.aggregate(votes, "bsp")
    ids, values = votes.workers, first.worker_beta
    if name == "item_priors":
        ids, values = votes.items, first.item_beta
    elif name == "ability_means":
        values = values[:, 0] / 10
    by_index = replace(method, **{name: values})
    by_id = replace(method, **{name: dict(zip(ids.tolist(), values.tolist(), strict=True))})
    result = fc.aggregate(votes, by_index)
    np.testing.assert_array_equal(result.proba, fc.aggregate(votes, by_id).proba)
    assert not np.allclose(result.proba, fc.aggregate(votes, method).proba)
    assert by_index == replace(method, **{name: values.copy()})
    if method.supports_prior:
        assert result.model.method == method


def test_invalid_array_prior_raises(votes):
    with pytest.raises(ValueError, match="worker_priors has 3 rows for 12 ids"):
        fc.aggregate(votes, fc.BSP(worker_priors=np.ones((3, 2))))
    with pytest.raises(ValueError, match="worker_priors must be at least"):
        fc.BSP(worker_priors=np.zeros((3, 2)))
    with pytest.raises(TypeError, match="must be a pair"):
        fc.BSP(worker_priors=np.ones(3))


@pytest.mark.parametrize("name", ["auto", "weighted-majority", "kos", "harmonic", "bsp"])
def test_own_schedule_counts_as_converged(votes, name):
    result = fc.aggregate(votes, name)
    assert result.converged
    assert f"iterations: {result.iterations}, on the method's own schedule" in repr(result)


def test_notebook_shows_first_rows_as_text():
    items = [f"<b>{index}" for index in range(8)]
    html = fc.aggregate(fc.Votes(items, ["a"] * 8, ["x", "y"] * 4), "majority")._repr_html_()
    assert [item for item in items if item.replace("<b>", "&lt;b&gt;") in html] == items[:5]
    assert "<b>" not in html
