"""Inference against enumeration, and the properties of the fitted model."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.simulation import simulate_spans
from fastcrowd.spans import candidates as relations
from fastcrowd.spans import model
from tests.spans.helpers import build_frame, get_spans, to_tuples


def sample_rows(seed, allow_overlaps=False):
    """Return the spans of three workers on two items of nine tokens."""
    rng, rows = np.random.default_rng(seed), []
    for item, worker in product(range(2), range(3)):
        offsets = rng.choice(10, 2 * rng.integers(item, 3), replace=False)
        pairs = np.sort((offsets if allow_overlaps else np.sort(offsets)).reshape(-1, 2))
        spans = [(item, worker, start, end, rng.choice(["a", "b"])) for start, end in pairs]
        rows += spans or [(item, worker)]
    return rows


def are_overlapping(first, second):
    return first[0] == second[0] and first[1] < second[2] and second[1] < first[2]


def enumerate_valid_sets(spans):
    masks = np.array(list(product([False, True], repeat=len(spans))))
    for first, second in combinations(range(len(spans)), 2):
        if are_overlapping(spans[first], spans[second]):
            masks = masks[~(masks[:, first] & masks[:, second])]
    return masks


@pytest.mark.parametrize("seed", range(20))
def test_inference_matches_enumeration(seed):
    candidates = fc.aggregate_spans(build_frame(sample_rows(seed))).candidates
    masks = enumerate_valid_sets(list(zip(*candidates.spans, strict=True)))
    scores = np.random.default_rng(seed).normal(0, 3, masks.shape[1])
    weights = np.exp(masks @ scores)
    expected = weights @ masks / weights.sum()
    np.testing.assert_allclose(model.compute_marginals(candidates, scores), expected, atol=1e-12)
    assert (model.select_candidates(candidates, scores) == masks[weights.argmax()]).all()


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_direct_computation(seed):
    rows = sample_rows(seed)
    result, rng = fc.aggregate_spans(build_frame(rows)), np.random.default_rng(seed)
    labels = result.job.labels.values.tolist()
    weights = model.Weights(*(rng.normal(size=shape) for shape in [2, (3, 5), (3, 2, 2)]))
    expected = []
    for item, start, end, label in zip(*result.candidates.spans, strict=True):
        score, tokens = weights.prior[label], set(range(start, end))
        for worker in range(3):
            spans = [
                (set(range(*row[2:4])), row[4])
                for row in rows
                if row[:2] == (item, worker) and row[2:]
            ]
            ratios = [len(tokens & marked) / len(tokens | marked) for marked, _ in spans]
            similarity = max(ratios, default=0) ** 2
            score += (1 - similarity) * weights.relations[worker, relations.MISSED]
            if similarity:
                marked, marked_label = spans[np.argmax(ratios)]
                relation = np.select(
                    [marked == tokens, marked > tokens, marked < tokens],
                    [relations.EXACT, relations.LONGER, relations.SHORTER],
                    relations.SHIFTED,
                )
                score += similarity * weights.relations[worker, relation]
                score += similarity * weights.labels[worker, label, labels.index(marked_label)]
        expected.append(score)
    np.testing.assert_allclose(model.compute_scores(result.candidates, weights), expected)


@pytest.mark.parametrize("seed", range(30))
def test_unanimous_spans_are_returned_even_if_they_overlap(seed):
    unanimous = [(0, 1, 6, "a"), (0, 2, 4, "a"), (0, 2, 4, "b"), (0, 5, 8, "b"), (1, 3, 4, "a")]
    rows = sample_rows(seed, allow_overlaps=True)
    rows += [(item, worker, *span) for item, *span in unanimous for worker in range(3)]
    assert set(unanimous) <= set(get_spans(fc.aggregate_spans(build_frame(rows))))


@pytest.mark.parametrize("worker_count", [2, 3])
def test_small_team_keeps_unanimous_spans_and_has_no_overlap(worker_count):
    spans, _ = simulate_spans(300, worker_count, worker_count, error_rate=0.1)
    counts = pd.Series(to_tuples(spans)).value_counts()
    merged = get_spans(fc.aggregate_spans(spans))
    assert set(counts.index[counts == worker_count]) <= set(merged)
    assert not any(map(are_overlapping, merged[:-1], merged[1:], strict=True))


def test_empty_annotation_is_evidence_and_absence_is_not():
    rows = [(item, worker, 0, 2, "a") for item in range(20) for worker in "xyz"]
    rows += [(20, "x", 0, 2, "a"), (20, "y"), (20, "z"), (21, "x", 0, 2, "a")]
    assert [span[0] for span in get_spans(fc.aggregate_spans(build_frame(rows)))][20:] == [21]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(0, "x", 0, 2, "a")], [(0, 0, 2, "a")]),
        ([(0, "x", 0, 2, "a"), (0, "y", 0, 2, "a"), (0, "z")], [(0, 0, 2, "a")]),
        ([(0, "x", 0, 2, "a"), (0, "y", 0, 2, "a"), (0, "z", 0, 3, "b")], [(0, 0, 2, "a")]),
        ([(0, "x", 0, 2, "a"), (0, "y"), (0, "z")], []),
    ],
)
def test_single_item_follows_majority(rows, expected):
    assert get_spans(fc.aggregate_spans(build_frame(rows))) == expected


def test_model_beats_every_vote_threshold_and_flags_guessers():
    spans, truth = simulate_spans(guesser_proportion=0.3, error_rate=0.1)
    result, expected = fc.aggregate_spans(spans), set(to_tuples(truth))
    counts = pd.Series(to_tuples(spans)).value_counts()
    for threshold in range(1, 6):
        actual = set(counts.index[counts >= threshold])
        baseline = 2 * len(actual & expected) / (len(actual) + len(expected))
        assert fc.evaluate(result, truth).f1 > baseline + 0.02
    assert result.worker_table().query("flag != ''")["worker"].tolist() == list(range(6))


def test_precision_is_at_least_confidence_with_independent_errors():
    spans, truth = simulate_spans(error_rate=0.25)
    table, expected = fc.aggregate_spans(spans).span_table(), set(to_tuples(truth))
    table["is_correct"] = [span in expected for span in to_tuples(table)]
    bins = table.groupby(pd.qcut(table["confidence"], 3))[["confidence", "is_correct"]].mean()
    assert bins["is_correct"].is_monotonic_increasing
    assert (bins["is_correct"] >= bins["confidence"]).all()


def test_character_and_token_offsets_give_similar_f1():
    spans, truth = simulate_spans(error_rate=0.25)
    positions = np.cumsum(np.random.default_rng(0).integers(2, 12, 100))

    def to_characters(table):
        offsets = pd.Series(positions)
        return table.assign(start=table["start"].map(offsets), end=table["end"].map(offsets - 1))

    by_character = fc.evaluate(fc.aggregate_spans(to_characters(spans)), to_characters(truth))
    assert by_character.f1 == pytest.approx(
        fc.evaluate(fc.aggregate_spans(spans), truth).f1, abs=0.01
    )


@pytest.mark.usefixtures("eager_threads")
def test_result_is_independent_of_row_order_duplicates_and_threads():
    spans, _ = simulate_spans(300)
    shuffled = pd.concat([spans, spans[:50]]).sample(frac=1, random_state=0)
    expected = fc.aggregate_spans(spans, threads=1).span_table()
    assert fc.aggregate_spans(shuffled, threads=3).span_table().equals(expected)


def test_gold_is_returned_and_corrects_a_shared_label_error():
    rows = [
        (item, worker, 0, 2, "b" if worker == "z" else "a")
        for item in range(60)
        for worker in "xyz"
    ]
    gold = [(item, None, 0, 2, "B") for item in range(40)] + [(40, None, 5, 6, "c"), (41, None)]
    result = fc.aggregate_spans(build_frame(rows), gold=build_frame(gold))
    expected = [(item, 0, 2, "b") for item in range(60)]
    assert get_spans(result) == [*expected[:40], (40, 5, 6, "c"), *expected[42:]]
    assert (result.span_table()["confidence"][:41] == 1).all()
