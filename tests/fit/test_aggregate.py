"""Iteration control, gold and argument validation in `aggregate`."""

import math

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd._runtime import memory
from tests.support.data import build_votes, generate_irregular_rows


@pytest.fixture
def votes():
    return build_votes(generate_irregular_rows(0))


@pytest.mark.parametrize("n_items", [2, 40, 3000])
def test_default_iteration_count_follows_degree_formula(n_items):
    rows = generate_irregular_rows(0, n_items=min(n_items, 900))
    rows += [(item, item + 1, 0) for item in range(2000, 2000 + n_items)]
    frame = pd.DataFrame(rows)
    degrees = [*frame[0].value_counts(), *frame[1].value_counts()]
    expected = math.log(frame[[0, 1]].nunique().max()) / math.log(
        2 * np.exp(np.log(degrees).mean())
    )
    unlabelled_rows = [(item, 0, None) for item in range(10**5, 2 * 10**5)]
    assert fc.aggregate(build_votes(rows + unlabelled_rows), "bsp").iterations == max(
        2, math.ceil(expected)
    )


@pytest.mark.parametrize("name", ["harmonic", "bsp", "bp", "dawid-skene"])
def test_one_iteration_equals_majority_vote(votes, name):
    result = fc.aggregate(votes, methods.create_method(name, iterations=1))
    majority = fc.aggregate(votes, "majority")
    assert result.labels.tolist() == majority.labels.tolist()
    assert result.tied.tolist() == majority.tied.tolist()


def test_converge_stops_at_fixed_point(votes):
    result = fc.aggregate(votes, fc.Harmonic(iterations="converge"))
    long_run = fc.aggregate(votes, fc.Harmonic(iterations=500))
    assert result.converged
    assert 2 < result.iterations < long_run.iterations == 500
    np.testing.assert_allclose(result.item_beta, long_run.item_beta, atol=1e-4)
    assert not fc.aggregate(votes, fc.Harmonic(iterations=2)).converged


def test_non_convergence_warns_and_returns_result(votes, monkeypatch):
    monkeypatch.setattr("fastcrowd.methods.base.MAX_ITERATIONS", 3)
    with pytest.warns(fc.ConvergenceWarning, match="not converged after 3"):
        result = fc.aggregate(votes, fc.BSP(iterations="converge"))
    assert (result.iterations, result.converged) == (3, False)


def test_progress_is_written_to_stderr(votes, capsys):
    fc.aggregate(votes, "bsp")
    assert capsys.readouterr() == ("", "")
    fc.aggregate(votes, "bsp", progress=True)
    output = capsys.readouterr()
    assert "bsp" in output.err
    assert not output.out


def test_tie_selects_first_class():
    result = fc.aggregate(fc.Votes([0, 0, 1], [0, 1, 0], ["c", "b", "a"]), "majority")
    assert (result.labels.tolist(), result.tied.tolist()) == (["b", "a"], [True, False])


def test_gold_argument_overrides_votes_gold():
    votes = fc.Votes([7, 8], [0, 0], [0, 1], gold={7: 1})
    for gold, labels in (None, [1, 1]), (False, [0, 1]), (pd.Series({"8": "0", "7": None}), [0, 0]):
        assert fc.aggregate(votes, "majority", gold=gold).labels.tolist() == labels


def test_unmatched_gold_ids_warn_or_raise(votes):
    with pytest.warns(fc.VotesWarning, match="1 of the ids in gold"):
        fc.aggregate(votes, "bsp", gold={0: 1, "unknown": 1})
    with pytest.raises(ValueError, match="none of the ids in gold"):
        fc.aggregate(votes, "bsp", gold={"unknown": 1})
    with pytest.raises(fc.GoldError, match="two different labels"):
        fc.aggregate(votes, "bsp", gold={0: 1, "0": 0})


def test_unvoted_gold_label_adds_class():
    with pytest.warns(fc.VotesWarning, match="labels that no vote has"):
        result = fc.aggregate(fc.Votes([0, 1], [0, 0], ["b", "b"]), "majority", gold={0: "a"})
    assert (result.classes.tolist(), result.labels.tolist()) == (["a", "b"], ["a", "b"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda votes: fc.aggregate(votes, "best"), "no method 'best'.*harmonic"),
        (lambda votes: fc.aggregate(votes, fc.BSP), "instance such as"),
        (lambda votes: fc.aggregate(votes, "bsp", iterations=3), "no option 'iterations'"),
        (lambda votes: fc.aggregate(votes, threads=0), "threads must be at least 1"),
        (lambda votes: fc.aggregate(votes, positive=5), "positive=5 must name one"),
        (lambda votes: fc.aggregate(votes, prior="model.npz"), "prior must be a Model"),
        (lambda votes: fc.aggregate(votes, fc.BSP(item_priors={"x": (1, 2)})), "item_priors"),
        (lambda votes: fc.aggregate(votes, fc.DawidSkene(class_prior=[1])), "proportion for each"),
        (lambda _: methods.create_method("bsp", alpha=1), "no parameter 'alpha'.*delta"),
        (lambda _: fc.BSP(iterations=0), "iterations must be at least 1"),
        (lambda _: fc.BSP(iterations=2.5), "iterations must be an integer"),
        (lambda _: fc.BSP(iterations="auto"), "count or 'converge'"),
        (lambda _: fc.BSP(delta=float("nan")), "delta must be at least"),
        (lambda _: fc.BSP(evaluator="fast"), "evaluator must be one of"),
        (lambda _: fc.BSP(item_prior=2), "item_prior must be a pair"),
        (lambda _: fc.Harmonic(worker_priors={1: (0, 1)}), "worker_priors must be at least"),
        (lambda _: fc.KOS(regularised="yes"), "True or False"),
    ],
)
def test_invalid_argument_message_names_parameter(votes, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(votes)


@pytest.mark.parametrize("name", ["weighted-majority", "dawid-skene"])
def test_insufficient_memory_raises_with_estimate(name, monkeypatch):
    votes, _ = fc.simulate(50_000, 100, 1, n_classes=2_000)
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 5e8)
    with pytest.raises(ValueError, match=r"requires about [\d.]+ GB of memory, and 0.5 GB is free"):
        fc.aggregate(votes, name)
