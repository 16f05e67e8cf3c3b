import numpy as np
import pytest

import fastcrowd as fc
from fastcrowd.encoding import encode_column
from fastcrowd.methods.message_passing.kos import draw_keyed_normal
from tests.support import naive
from tests.support.data import build_votes, generate_irregular_rows

pytestmark = pytest.mark.filterwarnings("ignore:KOS is made for")

parametrize_variants = pytest.mark.parametrize(
    "variant",
    [
        {"regularised": regularised, "self_influence": self_influence}
        for regularised in (False, True)
        for self_influence in (False, True)
    ],
    ids=str,
)


def get_signs(result):
    return np.where(result.tied, 0, 2 * result.labels - 1).tolist()


def draw_initial_messages(rows, seed, self_influence):
    columns = [encode_column([row[side] for row in rows]) for side in (0, 1)]
    keys = [ids.compute_hashes()[codes] for codes, ids in columns]
    return (1 + draw_keyed_normal(seed, *keys[self_influence:])).tolist()


@parametrize_variants
@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("iterations", [1, 2, 3, 12])
def test_matches_oracle(variant, seed, iterations):
    for graph in range(3):
        rows = generate_irregular_rows(graph)
        initial = seed and draw_initial_messages(rows, seed, variant["self_influence"])
        result = fc.aggregate(
            build_votes(rows), fc.KOS(iterations=iterations, seed=seed, **variant)
        )
        assert get_signs(result) == naive.fit_kos(rows, iterations, initial=initial, **variant)


@parametrize_variants
def test_no_component_underflows_in_1000_iterations(variant):
    dense = [(item, worker, item % 2) for item in range(7) for worker in range(7)]
    # Majority ties on item 13. The two workers who agree elsewhere break the tie.
    sparse = [(item, worker, int(worker < 12)) for item in (10, 11, 12) for worker in (10, 11, 12)]
    rows = [*dense, *sparse, (13, 10, 1), (13, 12, 0)]
    result = fc.aggregate(build_votes(rows), fc.KOS(iterations=1000, **variant))
    assert get_signs(result) == naive.fit_kos(rows, 1000, **variant)
    assert not result.tied.any()


@parametrize_variants
@pytest.mark.parametrize("seed", [None, 1])
def test_forest_falls_back_to_majority(variant, seed):
    rng = np.random.default_rng(0)
    rows = [(item, 0, 1) for item in range(3)]
    for node in range(3, 400):
        item, worker, _ = rows[rng.integers(len(rows))]
        item, worker = [(node, worker), (item, node), (node, node)][
            rng.choice(3, p=[0.5, 0.45, 0.05])
        ]
        rows.append((item, worker, int(rng.random() < 0.7)))
    votes = build_votes(rows)
    for iterations in 2, 5, 60:
        result = fc.aggregate(votes, fc.KOS(iterations=iterations, seed=seed, **variant))
        assert get_signs(result) == get_signs(fc.aggregate(votes, "majority"))


def test_keyed_draws_are_standard_normal():
    keys = encode_column(np.arange(100_000)).ids.compute_hashes()
    draws = draw_keyed_normal(0, keys)
    assert abs(draws.mean()) < 0.01
    assert abs(draws.std() - 1) < 0.01
    assert abs(np.corrcoef(draws, draw_keyed_normal(1, keys))[0, 1]) < 0.01


@pytest.mark.filterwarnings("error")
def test_warns_only_for_uneven_degrees():
    rows = [(item, (item + step) % 30, 1) for item in range(30) for step in range(3)]
    assert fc.aggregate(build_votes(rows), "kos").proba is None
    with pytest.warns(fc.VotesWarning, match="far from even"):
        fc.aggregate(build_votes([*rows, *((item, 99, 1) for item in range(30))]), "kos")
