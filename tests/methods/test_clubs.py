"""CLUBS: its sampler against reference implementations, and its outputs."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal
from scipy.special import expit

import fastcrowd as fc
from fastcrowd.methods.clubs.diagnostics import summarize_draws
from fastcrowd.methods.clubs.model import GoldVotes, Posterior
from fastcrowd.methods.clubs.sampler import run_chains
from tests.support.data import build_votes

pytestmark = pytest.mark.filterwarnings("error")

LOG_CLARITY_SD = 0.75


def simulate_gold_votes(n_items, n_workers, votes_per_item):
    """Simulate votes on items that are all gold."""
    votes, truth = fc.simulate(n_items, n_workers, votes_per_item, graph="regular", seed=1)
    graph = replace(votes.graph, gold=truth.to_numpy())
    return GoldVotes.from_graph(graph, np.arange(n_items), LOG_CLARITY_SD)


def draw_from_prior(rng, graph, n):
    """Draw the parameters from the documented prior. The last axis holds n draws."""
    medians = {"worker_sd": 0.75, "class_sd": 0.5, "difficulty_sd": 1.0}
    p = {name: rng.lognormal(np.log(median), 0.6, n) for name, median in medians.items()}
    skill = rng.normal(0, p["worker_sd"], (graph.n_workers, 1, n))
    return p | {
        "prevalence": rng.normal(rng.normal(1, 2, n), 0.3, (2, n)),
        "ability": rng.normal(skill, p["class_sd"], (graph.n_workers, 2, n)),
        "difficulty": rng.normal(0, p["difficulty_sd"], (graph.n_items, n)),
        "clarity": rng.lognormal(0, LOG_CLARITY_SD, (graph.n_items, n)),
    }


def compute_correct_proba(p, graph):
    csr = graph.by_item
    logits = p["prevalence"][csr.labels] + p["ability"][csr.neighbours, csr.labels]
    return expit(p["clarity"][csr.rows] * (logits - p["difficulty"][csr.rows]))


def sample_posterior(votes, rng, n_chains, n_draws):
    return Posterior(
        votes, run_chains(votes.build_target(None), rng.spawn(n_chains), 200, n_draws), rng
    )


def test_posterior_and_weights_match_importance_sampling():
    rng, votes = np.random.default_rng(0), simulate_gold_votes(4, 3, 3)
    prior = draw_from_prior(rng, votes.graph, 400_000)
    probability = compute_correct_proba(prior, votes.graph)
    likelihood = np.where(votes.is_correct[:, None], probability, 1 - probability).prod(axis=0)
    likelihood /= likelihood.sum()

    posterior = sample_posterior(votes, rng, 4, 10_000)
    for name, values in prior.items():
        actual = posterior.summaries[name]
        np.testing.assert_allclose(actual.mean, values @ likelihood, atol=0.04, err_msg=name)
        for end, mass in (actual.low, 0.025), (actual.high, 0.975):
            below = (values < end[..., None]) @ likelihood
            np.testing.assert_allclose(below, mass, atol=0.008, err_msg=name)

    clarity = rng.lognormal(0, LOG_CLARITY_SD, len(likelihood))
    margin = prior["prevalence"] + prior["ability"] - rng.normal(0, prior["difficulty_sd"])
    weights = posterior.build_state(None).by_worker["weight"]
    np.testing.assert_allclose(weights, expit(clarity * margin) @ likelihood, atol=0.01)


def test_intervals_cover_simulated_parameters():
    rng, votes = np.random.default_rng(0), simulate_gold_votes(40, 8, 6)
    n_runs = 150
    truth = draw_from_prior(rng, votes.graph, n_runs)
    outcomes = rng.random((len(votes.is_correct), n_runs)) < compute_correct_proba(
        truth, votes.graph
    )
    runs = [
        sample_posterior(replace(votes, is_correct=is_correct), rng, 2, 300).summaries
        for is_correct in outcomes.T
    ]
    for name, values in truth.items():
        mean, low, high, _, _ = np.moveaxis([run[name] for run in runs], 0, -1)
        covered = (low < values) & (values < high)
        assert covered.mean() == pytest.approx(0.95, abs=0.015 if values.size > 1_000 else 0.05)
        assert np.corrcoef(mean.ravel(), values.ravel())[0, 1] > 0.3, name


@pytest.mark.parametrize("autocorrelation", [0.0, 0.8, -0.3])
def test_effective_size_of_an_autoregression(autocorrelation):
    noise = np.random.default_rng(0).normal(size=(30, 4, 2_000))
    actual = summarize_draws(signal.lfilter([1], [1, -autocorrelation], noise))
    assert actual.ess.mean() == pytest.approx(
        8_000 * (1 - autocorrelation) / (1 + autocorrelation), rel=0.06
    )
    assert actual.rhat.max() < 1.02


def test_diagnostics_match_direct_sums():
    noise = np.random.default_rng(0).normal(size=(1, 2, 82))
    draws = signal.lfilter([1], [1, -0.6], noise).astype(np.float32)
    halves = draws.reshape(4, 41).astype(float)
    deviations = halves - halves.mean(axis=1, keepdims=True)
    within = halves.var(axis=1, ddof=1).mean()
    variance = within * 40 / 41 + halves.mean(axis=1).var(ddof=1)
    covariances = [(deviations[:, lag:] * deviations[:, : 41 - lag]).sum() for lag in range(40)]
    correlations = 1 - (within - np.array(covariances) / halves.size) / variance
    time, pair = -1, np.inf
    for first, second in correlations.reshape(-1, 2):
        if (pair := min(pair, first + second)) <= 0:
            break
        time += 2 * pair
    actual = summarize_draws(draws)
    np.testing.assert_allclose(actual.rhat, np.sqrt(variance / within))
    np.testing.assert_allclose(actual.ess, halves.size / time)


def test_rhat_detects_offset_drifting_and_constant_chains():
    draws = np.random.default_rng(0).normal(size=(3, 4, 500))
    draws[0, 0] += 2
    draws[1] += np.linspace(0, 3, 500)
    draws[2] = 1
    actual = summarize_draws(draws)
    assert (actual.rhat > 1.15).all() and (actual.ess < 30).all()


@pytest.mark.parametrize("crowd", ["clubs-a", "clubs-b"])
def test_is_no_worse_than_majority_on_the_posters_sets(crowd):
    def measure_accuracies(seed):
        votes, truth = fc.simulate(5_000, 4, 4, graph="regular", crowd=crowd, seed=seed)
        results = (fc.aggregate(votes, name, gold=truth[:20]) for name in ("majority", "clubs"))
        return [fc.evaluate(result, truth).accuracy for result in results]

    majority, clubs = np.mean([measure_accuracies(seed) for seed in range(20)], axis=0)
    assert clubs >= majority


def test_high_item_degree_does_not_bias_prevalence():
    votes, truth = fc.simulate(600, 30, 30, graph="regular", crowd=np.linspace(0.4, 0.85, 30))
    result = fc.aggregate(votes, "clubs", gold=truth.groupby(truth).head(50))
    assert np.ptp(result.parameters["prevalence"].mean) < 0.5
    assert fc.evaluate(result, truth).accuracy > 0.9


def test_constant_worker_has_lower_weight():
    crowd = [[0.9, 0.9], [0.9, 0.9], [0.0, 1.0]]
    votes, truth = fc.simulate(300, 3, 3, graph="regular", crowd=crowd)
    weights = fc.aggregate(votes, "clubs", gold=truth[:200]).worker_table()["weight_1"]
    assert weights[2] < weights[:2].min() - 0.15


@pytest.fixture(scope="module")
def partial_gold_result():
    """Class "c" has no gold, and two workers have no vote on gold."""
    rng = np.random.default_rng(0)
    rows = [
        (item, worker, "ab"[(item + (rng.random() > probability)) % 2])
        for item in range(60)
        for worker, probability in {"good": 0.97, "poor": 0.5}.items()
    ]
    rows += [(60, "good", "c"), (60, "late", "c"), (60, "poor", "a"), (61, "later", "c")]
    return fc.aggregate(
        build_votes(rows), "clubs", gold={item: "ab"[item % 2] for item in range(50)}
    )


def test_workers_and_classes_without_gold(partial_gold_result):
    assert partial_gold_result.labels[-2:].tolist() == ["c", "c"]
    table = partial_gold_result.worker_table().set_index("worker").filter(regex="weight|ability")
    assert np.isfinite(table).all().all()
    assert table.loc["late"].equals(table.loc["later"])
    for label in "abc":
        weights = table[f"weight_{label}"]
        assert weights["poor"] < weights["late"] < weights["good"]
    widths = table["ability_high_a"] - table["ability_low_a"]
    assert widths["late"] > widths["poor"]


def test_proba_is_normalized_weight(partial_gold_result):
    table = partial_gold_result.worker_table().set_index("worker")
    weights = [table.loc["poor", "weight_a"], 0, table.loc[["good", "late"], "weight_c"].sum()]
    np.testing.assert_allclose(partial_gold_result.proba[60], weights / np.sum(weights))


def test_only_gold_items_have_parameters(partial_gold_result):
    table = partial_gold_result.item_table()
    for name in "difficulty", "clarity":
        assert (
            table[name].between(table[f"{name}_low"], table[f"{name}_high"]).equals(table["gold"])
        )


def test_loaded_model_predicts_without_refit(partial_gold_result, tmp_path):
    partial_gold_result.save(tmp_path / "model")
    votes = build_votes(partial_gold_result.votes.to_frame().to_numpy().tolist(), gold={0: "b"})
    actual = fc.load(tmp_path / "model").predict(votes)
    np.testing.assert_array_equal(actual.proba[50:], partial_gold_result.proba[50:])


def test_prior_combines_with_new_gold():
    votes, truth = fc.simulate(205, 4, 4, graph="regular", crowd=[0.95, 0.8, 0.65, 0.5])

    def fit_weights(gold, **options):
        result = fc.aggregate(votes, "clubs", gold=gold, **options)
        return result.worker_table().filter(like="weight").to_numpy()

    prior_model = fc.aggregate(votes, "clubs", gold=truth[:200]).model
    joint_weights = fit_weights(truth)
    assert np.abs(fit_weights(truth[200:], prior=prior_model) - joint_weights).max() < 0.06
    assert np.abs(fit_weights(truth[200:]) - joint_weights).max() > 0.12


def test_seed_determines_draws():
    votes, truth = fc.simulate(50, 5, 3)
    first, again, other = (
        fc.aggregate(votes, fc.CLUBS(seed=seed), gold=truth[:20]).proba for seed in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).any()


def test_threads_do_not_change_the_draws(eager_threads):
    votes, truth = fc.simulate(400, 20)
    one, three = (fc.aggregate(votes, "clubs", gold=truth[:300], threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.proba, three.proba)


def test_short_chains_warn(partial_gold_result):
    assert partial_gold_result.converged
    votes, truth = fc.simulate(50, 5, 3)
    with pytest.warns(fc.ConvergenceWarning, match="not mixed.*raise draws"):
        assert not fc.aggregate(votes, fc.CLUBS(warmup=2, draws=8), gold=truth[:20]).converged


@pytest.mark.parametrize("gold", [None, {2: "x"}])
def test_missing_gold_raises_error(gold):
    with pytest.raises(ValueError, match="as gold, or use a method that requires none"):
        fc.aggregate(build_votes([(1, "a", "x"), (2, "a", None)]), "clubs", gold=gold)


@pytest.mark.parametrize("name", ["log_clarity_sd", "chains", "warmup", "draws", "seed"])
def test_parameters_are_checked(name):
    with pytest.raises(ValueError, match=f"{name} must be at least"):
        fc.CLUBS(**{name: -1})
