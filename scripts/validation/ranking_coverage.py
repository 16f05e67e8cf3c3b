"""Measure the coverage of ranking intervals, the worker flags and pair selection, by simulation.

python -m scripts.validation.ranking_coverage
"""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import kendalltau

import fastcrowd as fc
from fastcrowd.simulation import simulate_comparisons


def sample_labels(margins, rng):
    return np.where(rng.random(len(margins)) < expit(margins), "left", "right")


def simulate_prompts(n_items, n_prompts, seed):
    """Each prompt has one pair, voted on 10 times, whose margin has its own logistic offset.

    All votes on a prompt mostly agree, and each still follows the Bradley-Terry model.
    """
    rng = np.random.default_rng(seed)
    pairs, truth = simulate_comparisons(n_items, n_prompts, seed=seed)
    frame = pairs.loc[pairs.index.repeat(10)].reset_index(names="prompt")
    margins = truth[frame["left"]].to_numpy() - truth[frame["right"]].to_numpy()
    is_independent = rng.random(len(frame)) < 0.3
    frame.loc[is_independent, "label"] = sample_labels(margins[is_independent], rng)
    return frame, truth


def measure_coverage(simulate, repeat_count, **options):
    rates = []
    for seed in range(repeat_count):
        frame, truth = simulate(seed)
        table = fc.rank_items(frame, **options).item_table().set_index("item")
        truth = truth[table.index]
        is_covered = truth.between(table["score_low"], table["score_high"])
        has_rank = truth.rank(ascending=False).between(table["rank_low"], table["rank_high"])
        rates.append([is_covered.mean(), has_rank.mean()])
    return "scores {:.1%}, ranks {:.1%}".format(*np.mean(rates, axis=0))


def print_coverage():
    for n_items, repeat_count in (20, 200), (200, 60), (1_200, 10):
        designs = {
            "random pairs": {},
            "ties and side bias": {"tie_strength": 0.7, "side_bias": 0.3},
            "near neighbors": {"max_rank_distance": max(3, n_items // 40)},
        }
        for name, design in designs.items():

            def simulate(seed, n_items=n_items, design=design):
                return simulate_comparisons(n_items, 30 * n_items, seed=seed, **design)

            count = repeat_count * (4 if name == "near neighbors" else 1)
            print(f"{n_items} items, {name}: {measure_coverage(simulate, count)}")
        for cluster_by in "prompt", None:
            coverage = measure_coverage(
                lambda seed, n_items=n_items: simulate_prompts(n_items, 25 * n_items, seed),
                repeat_count // 2,
                cluster_by=cluster_by,
            )
            print(f"{n_items} items, prompts, cluster_by={cluster_by!r}: {coverage}")


def print_flag_rates():
    for n_items in 20, 200, 1_000:
        flags = []
        for seed in range(10):
            frame, _ = simulate_comparisons(n_items, 20_000, 200, guesser_proportion=0.2, seed=seed)
            flags.append(fc.rank_items(frame).worker_table()["flag"] != "")
        guessers, others = np.split(np.array(flags), [40], axis=1)
        print(f"{n_items} items: {guessers.mean():.1%} of guessers, {others.mean():.2%} of others")


def print_selection_gain():
    """Add 10 batches of 200 comparisons to 500, either selected or random."""
    taus = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        random_log, truth = simulate_comparisons(50, 2_500, seed=seed)
        log = random_log[:500].drop(columns="worker")
        for _ in range(10):
            pairs = fc.rank_items(log).select_pairs(200)
            margins = truth[pairs["left"]].to_numpy() - truth[pairs["right"]].to_numpy()
            log = pd.concat([log, pairs.assign(label=sample_labels(margins, rng))])
        taus.append([kendalltau(fc.rank_items(f).scores, truth)[0] for f in (log, random_log)])
    print("Kendall's tau: selected {:.3f}, random {:.3f}".format(*np.mean(taus, axis=0)))


def simulate_judged_systems(seed, judge_accuracy, is_paired_sample):
    """Two systems answer 1,000 prompts of varied difficulty. B passes 6 points more often."""
    rng = np.random.default_rng(seed)
    difficulty = np.tile(rng.random(1_000), 2)
    difficulty = np.where(rng.random(2_000) < 0.1, rng.random(2_000), difficulty)
    truth = pd.Series((difficulty < np.repeat([0.6, 0.66], 1_000)).astype(int))
    items = np.repeat(np.arange(2_000), 3)
    labels = truth.to_numpy()[items] ^ (rng.random(6_000) > judge_accuracy)
    votes = fc.Votes(items, np.tile(np.arange(3), 2_000), labels)
    first = rng.choice(1_000, 150, replace=False)
    second = first if is_paired_sample else rng.choice(1_000, 150, replace=False)
    return fc.aggregate(votes, "dawid-skene"), truth[np.append(first, second + 1_000)]


def print_group_power():
    groups = {"by": np.repeat(["A", "B"], 1_000), "pair_by": np.tile(np.arange(1_000), 2)}
    for accuracy, is_paired in (0.95, True), (0.9, True), (0.8, True), (0.9, False):
        rows = pd.concat(
            fc.compare_groups(
                *simulate_judged_systems(seed, accuracy, is_paired), baseline="A", **groups
            )[1:]
            for seed in range(300)
        )
        coverage = ((rows["low"] <= 0.06) & (rows["high"] >= 0.06)).mean()
        print(
            f"judges {accuracy:.0%} accurate, same prompts checked: {is_paired}: "
            f"coverage {coverage:.1%}, gap found {(rows['low'] > 0).mean():.1%}"
        )


if __name__ == "__main__":
    print_coverage()
    print_flag_rates()
    print_selection_gain()
    print_group_power()
