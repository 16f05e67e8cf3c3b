"""Ordinary ways to run a labelling job, simulated. Each gives votes, the truth, and any gold."""

from typing import NamedTuple

import numpy as np

import fastcrowd as fc
from tests.support.panels import add_label_noise

N_ITEMS = 1200
DESIGNS = {}


class Job(NamedTuple):
    votes: fc.Votes
    truth: np.ndarray
    gold: dict


def register_design(function):
    DESIGNS[function.__name__] = function
    return function


def build_job(truth, columns, vote_mask=True, gold=()):
    """`columns` has each worker's label for every item, and `vote_mask` selects the votes."""
    matrix = np.column_stack(columns)
    items, workers = np.nonzero(np.broadcast_to(vote_mask, matrix.shape))
    votes = fc.Votes(items, workers, matrix[items, workers], scale="nominal")
    return Job(votes, truth, {int(item): int(truth[item]) for item in gold})


def sample_classes(rng, *weights, size=N_ITEMS):
    return rng.choice(len(weights), size, p=np.array(weights) / sum(weights))


def sample_votes(rng, truth, accuracies, n_classes=2):
    return [add_label_noise(truth, accuracy, rng, n_classes) for accuracy in accuracies]


def sample_assignment(rng, n_workers, votes_per_item, size=N_ITEMS):
    """Sample `votes_per_item` workers without replacement for each item."""
    return rng.permuted(np.tile(np.arange(n_workers) < votes_per_item, (size, 1)), axis=1)


def sample_votes_with_difficulty(rng, truth, abilities, n_classes=2):
    ease = rng.lognormal(0, 0.9, len(truth))
    return sample_votes(
        rng, truth, [1 / (1 + (n_classes - 1) * np.exp(-a * ease)) for a in abilities], n_classes
    )


@register_design
def low_volume_workers(rng):
    truth = sample_classes(rng, 1, 1)
    return build_job(
        truth, sample_votes(rng, truth, [0.95, 0.95, 0.5] * 130), sample_assignment(rng, 390, 4)
    )


@register_design
def hard_items(rng):
    truth = sample_classes(rng, 2, 1, 1)
    return build_job(
        truth,
        sample_votes_with_difficulty(rng, truth, rng.uniform(0.3, 3, 25), 3),
        sample_assignment(rng, 25, 6),
    )


@register_design
def hard_items_and_label_bias(rng):
    truth = sample_classes(rng, 1, 1)
    columns = sample_votes_with_difficulty(rng, truth, rng.uniform(1, 3, 150))
    biased = [
        np.where(rng.random(N_ITEMS) < 0.5, n % 2, column) for n, column in enumerate(columns[:90])
    ]
    return build_job(truth, biased + columns[90:], sample_assignment(rng, 150, 5))


@register_design
def errors_shared_by_all(rng):
    truth = sample_classes(rng, 3, 1)
    return build_job(
        truth,
        sample_votes_with_difficulty(rng, add_label_noise(truth, 0.88, rng), [1.5, 2, 2, 2.5, 3]),
    )


@register_design
def a_confusing_kind_of_item(rng):
    truth, is_confusing = sample_classes(rng, 4, 1), rng.random(N_ITEMS) < 0.25
    probabilities = [
        np.where(is_confusing & (truth == 0), a - 0.3, a) for a in rng.uniform(0.8, 0.97, 9)
    ]
    return build_job(truth, sample_votes(rng, truth, probabilities))


@register_design
def cautious_workers(rng):
    truth = sample_classes(rng, 3, 2)
    return build_job(truth, sample_votes(rng, truth, [np.where(truth, 0.5, 0.98)] * 6))


@register_design
def cautious_workers_on_hard_items(rng):
    truth, ease = sample_classes(rng, 1, 1), rng.choice([-0.15, 0.15], N_ITEMS)
    probabilities = [np.where(truth, recall + ease, 0.97) for recall in np.linspace(0.45, 0.65, 9)]
    return build_job(truth, sample_votes(rng, truth, probabilities))


@register_design
def one_swaps_two_classes(rng):
    truth = sample_classes(rng, 2, 2, 1, 1)
    *others, swapper = sample_votes(rng, truth, [0.75, 0.75, 0.75, 0.92], 4)
    return build_job(truth, [*others, np.array([1, 0, 2, 3])[swapper]])


@register_design
def each_has_confusions_of_their_own(rng):
    truth = sample_classes(rng, 1, 1, 1, 1)
    rows = rng.gamma(0.4 + 2 * np.eye(4), size=(20, 4, 4)).cumsum(axis=2)[:, truth]
    columns = (rng.random((20, N_ITEMS, 1)) * rows[..., -1:] > rows).sum(axis=2)
    return build_job(truth, list(columns), sample_assignment(rng, 20, 4))


@register_design
def neighbouring_grades(rng):
    truth = sample_classes(rng, 1, 1, 1, 1, 1)
    columns = [(truth + sample_classes(rng, 6, 3, 0, 0, 1)) % 5 for _ in range(200)]
    return build_job(truth, columns, sample_assignment(rng, 200, 5))


@register_design
def a_senior_breaks_ties(rng):
    truth = sample_classes(rng, 3, 2)
    one, two, senior = sample_votes(rng, truth, [0.82, 0.78, 0.96])
    return build_job(truth, [one, two, senior], np.column_stack([one >= 0, two >= 0, one != two]))


@register_design
def a_senior_confirms_each_yes(rng):
    truth = sample_classes(rng, 6, 1)
    first, senior = sample_votes(rng, truth, [0.88, 0.97])
    return build_job(truth, [first, senior], np.column_stack([first >= 0, first == 1]))


@register_design
def one_vote_each(rng):
    truth = sample_classes(rng, 7, 2, 1)
    return build_job(truth, sample_votes(rng, truth, [0.88] * 4, 3), sample_assignment(rng, 4, 1))


@register_design
def teams_with_their_own_batches(rng):
    team = np.arange(N_ITEMS) % 3
    truth = (rng.random(N_ITEMS) < np.array([0.04, 0.1, 0.92])[team]).astype(int)
    return build_job(truth, sample_votes(rng, truth, [0.88] * 9), np.arange(9) % 3 == team[:, None])


def sample_rules(rng, truth, n_rules):
    labels = np.arange(n_rules) % (truth.max() + 1)
    probabilities = np.where(truth[:, None] == labels, 0.35, rng.uniform(0, 0.09, n_rules))
    return [np.full(N_ITEMS, label) for label in labels], rng.random(
        probabilities.shape
    ) < probabilities


@register_design
def labelling_rules(rng):
    truth = sample_classes(rng, 4, 2, 1)
    return build_job(truth, *sample_rules(rng, truth, 15))


@register_design
def rules_and_a_classifier(rng):
    truth = sample_classes(rng, 1, 1)
    columns, fires = sample_rules(rng, truth, 8)
    return build_job(
        truth, columns + sample_votes(rng, truth, [0.8]), np.column_stack([fires, truth >= 0])
    )


@register_design
def many_always_say_yes(rng):
    truth = sample_classes(rng, 3, 1)
    return build_job(
        truth,
        sample_votes(rng, truth, [0.88] * 12) + [truth * 0 + 1] * 8,
        sample_assignment(rng, 20, 5),
    )


@register_design
def a_rare_class(rng):
    truth = sample_classes(rng, 199, 1, size=20 * N_ITEMS)
    return build_job(truth, sample_votes(rng, truth, [0.88] * 5))


@register_design
def one_judge_run_three_times(rng):
    truth = sample_classes(rng, 1, 1)
    runs = sample_votes(rng, add_label_noise(truth, 0.68, rng), [0.97] * 3)
    return build_job(truth, runs + sample_votes(rng, truth, [0.85, 0.85, 0.8, 0.8]))


@register_design
def two_experts_among_novices(rng):
    truth = sample_classes(rng, 1, 1)
    return build_job(truth, sample_votes_with_difficulty(rng, truth, [8, 8, 0.6, 0.6, 0.6, 0.6]))


@register_design
def a_quiz_with_a_few_experts(rng):
    truth = sample_classes(rng, 1, 1, 1, 1, size=40)
    guesses = [
        sample_classes(rng, *distractors, size=50) for distractors in rng.dirichlet([1.2] * 4, 40)
    ]
    knows = rng.random((40, 50)) < np.where(np.arange(50) < 6, 0.85, 0.1)
    return build_job(truth, list(np.where(knows, truth[:, None], guesses).T))


@register_design
def sixty_classes(rng):
    truth = sample_classes(rng, *1 / np.arange(1, 61))
    return build_job(
        truth,
        sample_votes(rng, truth, np.linspace(0.35, 0.95, 30), 60),
        sample_assignment(rng, 30, 3),
    )


@register_design
def gold_is_known_positives(rng):
    truth = sample_classes(rng, 2, 1)
    return build_job(
        truth,
        sample_votes(rng, truth, [0.9] * 6),
        sample_assignment(rng, 6, 1),
        np.flatnonzero(truth)[:40],
    )


@register_design
def gold_is_the_majoritys_errors(rng):
    truth = sample_classes(rng, 1, 1)
    columns = sample_votes(rng, truth, [0.85] * 3)
    return build_job(truth, columns, gold=np.flatnonzero((sum(columns) > 1) != truth)[:20])


def sample_correlated_novices(rng):
    truth = sample_classes(rng, 1, 1)
    return truth, sample_votes(rng, truth, [0.97]) + sample_votes(
        rng, add_label_noise(truth, 0.62, rng), [0.9] * 5
    )


@register_design
def random_gold_shows_the_expert(rng):
    return build_job(*sample_correlated_novices(rng), gold=range(80))


@register_design
def disputed_gold_shows_the_expert(rng):
    truth, columns = sample_correlated_novices(rng)
    return build_job(truth, columns, gold=np.flatnonzero(sum(columns) % 6)[:80])
