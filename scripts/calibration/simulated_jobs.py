"""Random labelling jobs, which extend the real sets in training the calibrator."""

import numpy as np
import pandas as pd

_MAX_VOTES = 100_000
_PLANS = {"all": 0.55, "random": 0.15, "tie-break": 0.2, "recheck": 0.1}


def sample_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def simulate_job(rng):
    """Return a frame of votes and the true classes. Most jobs have independent errors."""
    n_classes = int(rng.choice([2, 2, 2, 2, 2, 3, 3, 4, 5, 8, 20, 40, 100]))
    degree = int(sample_log_uniform(rng, 1.8, 12))
    n_items = min(int(sample_log_uniform(rng, 300, 60_000)), _MAX_VOTES // degree)
    proportions = rng.dirichlet(np.full(n_classes, sample_log_uniform(rng, 0.5, 20)))
    truth = rng.choice(n_classes, n_items, p=proportions)
    if rng.random() < 0.08:
        return _simulate_rules(rng, truth, min(n_classes, 8))

    n_workers = degree if rng.random() < 0.35 else int(degree * sample_log_uniform(rng, 1.5, 150))
    items = np.repeat(np.arange(n_items), degree)
    activity = rng.dirichlet(np.full(n_workers, sample_log_uniform(rng, 0.5, 20)))
    is_panel = n_workers == degree
    workers = (
        np.arange(len(items)) % degree
        if is_panel
        else rng.choice(n_workers, len(items), p=activity)
    )
    plan = rng.choice(list(_PLANS), p=list(_PLANS.values()))
    # People buy fewer votes from workers whom they trust more.
    skill = rng.uniform(-0.7, 2.2) + 0.7 * (degree < 3) + 0.5 * (plan != "all")
    labels = _simulate_labels(rng, truth, items, workers, n_classes, skill)
    votes = pd.DataFrame({"item": items, "worker": workers, "label": labels})
    votes = votes[_choose_bought_votes(rng, plan, labels.reshape(n_items, degree)).ravel()]
    return votes.drop_duplicates(["item", "worker"]), pd.Series(truth)


def _choose_bought_votes(rng, plan, labels):
    """Return the mask of the votes that `plan` buys after each item's first."""
    position = np.arange(labels.shape[1])
    if plan == "random":
        return (position == 0) | (rng.random((len(labels), 1)) < sample_log_uniform(rng, 0.05, 0.8))
    if plan == "tie-break":  # Only if the first two differ.
        return (position < 2) | (labels[:, :1] != labels[:, :2]).any(axis=1, keepdims=True)
    if plan == "recheck":  # Only if the first is not the most frequent label.
        return (position == 0) | (labels[:, :1] != np.bincount(labels[:, 0]).argmax())
    return np.ones(labels.shape, bool)


def _simulate_labels(rng, truth, items, workers, n_classes, skill):
    """A worker knows what an item seems to be, or else guesses with a bias of its own."""
    n_items, n_workers = len(truth), workers.max() + 1
    log_odds = rng.normal(skill, rng.uniform(0, 1.3), n_workers)
    log_odds[rng.random(n_workers) < rng.choice([0, 0, 0.15, 0.4])] = -6
    class_effect = rng.normal(0, rng.choice([0, 0.7]), n_classes)
    is_dependent = rng.random() < 0.3
    difficulty = rng.normal(0, is_dependent * rng.uniform(0, 1.8), n_items)
    is_misleading = rng.random(n_items) < is_dependent * rng.uniform(0, 0.08)
    apparent = np.where(is_misleading, rng.integers(n_classes, size=n_items), truth)

    vote_log_odds = log_odds[workers] + (class_effect[truth] - difficulty)[items]
    is_known = rng.logistic(size=len(items)) < vote_log_odds
    guesses = rng.integers(n_classes, size=len(items))
    if rng.random() < 0.35:  # Each class is confused with one other.
        guesses = (apparent[items] ^ (guesses % 2)) % n_classes
    favourites = rng.integers(n_classes, size=n_workers) * rng.integers(2)
    guesses = np.where(
        rng.random(len(items)) < rng.choice([0, 0.3, 0.8]), favourites[workers], guesses
    )
    labels = np.where(is_known, apparent[items], guesses)
    is_typo = rng.random(len(items)) < rng.choice([0, 0, 0, 0.01])
    return np.where(is_typo, n_classes + rng.integers(rng.integers(1, 20), size=len(items)), labels)


def _simulate_rules(rng, truth, n_classes):
    """Each rule gives one label or abstains."""
    truth = truth % n_classes
    labels = np.arange(n_classes * rng.integers(2, 8)) % n_classes
    recall = rng.uniform(0.05, 0.6, len(labels))
    false_rate = recall * rng.uniform(0, rng.uniform(0.1, 0.8), len(labels)) / (n_classes - 1)
    fires = rng.random((len(truth), len(labels))) < np.where(
        truth[:, None] == labels, recall, false_rate
    )
    items, workers = np.nonzero(fires)
    return pd.DataFrame({"item": items, "worker": workers, "label": labels[workers]}), pd.Series(
        truth
    )
