"""Random jobs with composite keys and extra columns are read correctly or refused.

The first reading that a refusal lists must be correct: every job has enough votes to show it.
Only a table whose names do not tell what its rows are may list the correct reading second.
"""

import itertools
import json
import warnings

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.tables import parse_readings

KEY_NAMES = [["item", "system", "turn"], ["post_id", "variant", "part"], ["Satz", "Art", "Nr"]]
WORKER_NAMES = [["ann", "bob", "cy", "di", "ed"], [f"rater{number}" for number in range(1, 6)]]
CLASSES = [["cat", "dog"], ["0", "1"], ["1", "2", "3", "4", "5"], ["good", "fair", "not good"]]
LAYOUTS = {}


class Job:
    """`votes` has a row for each vote; `key` and `item_attributes` are among its columns."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.key = KEY_NAMES[rng.integers(3)][: rng.integers(1, 4)]
        self.worker, self.label = [("worker", "label"), ("Person", "Urteil")][rng.integers(2)]
        workers, classes = WORKER_NAMES[rng.integers(2)], CLASSES[rng.integers(4)]
        levels = [
            [f"p{index}" for index in range(36 // len(self.key))],
            ["A", "B", "C"],
            ["7", "8"],
        ]
        density, rows = rng.choice([0.7, 1.0]), []
        for index, key in enumerate(itertools.product(*levels[: len(self.key)])):
            truth = rng.choice(classes)
            for offset, worker in enumerate(workers):
                if (offset - index) % 5 < 2 or rng.random() < density:
                    label = truth if rng.random() < 0.75 else rng.choice(classes)
                    rows.append((*key, worker, str(label)))
        votes = pd.DataFrame(rows, columns=[*self.key, self.worker, self.label])
        self.rng, self.has_workers = rng, True
        first_part = votes[self.key[0]]
        item_attributes = {"origin": "web", "headline": "A few words on the topic of " + first_part}
        vote_attributes = {
            "submitted": 1_700_000_000 + rng.permutation(len(votes)) * 61,
            "nr_running": range(len(votes)),
            "seconds": rng.integers(3, 90, len(votes)),
            "country": votes[self.worker].map(dict(zip(workers, itertools.cycle("XY")))),
            "comment": np.where(rng.random(len(votes)) < 0.05, "hard", ""),
        }
        extras = {
            k: v for k, v in (item_attributes | vote_attributes).items() if rng.random() < 0.4
        }
        self.item_attributes = [name for name in item_attributes if name in extras]
        self.votes = votes.assign(**extras).sample(frac=1, random_state=seed)

    def pivot(self):
        index = self.key + self.item_attributes
        return self.votes.pivot(index=index, columns=self.worker, values=self.label)

    def iter_items(self):
        names = self.key + self.item_attributes
        for values, votes in self.votes.groupby(names):
            yield dict(zip(names, values, strict=True)), votes.drop(columns=names)


def register_layout(write):
    LAYOUTS[write.__name__.removeprefix("write_")] = write
    return write


def write_json_lines(records, directory):
    (directory / "votes.jsonl").write_text("\n".join(map(json.dumps, records)))


@register_layout
def write_long(job, directory):
    job.votes.to_csv(directory / "votes.csv", index=False)


@register_layout
def write_long_parquet(job, directory):
    job.votes.to_parquet(directory / "votes.parquet", index=False)


@register_layout
def write_wide(job, directory):
    job.pivot().to_csv(directory / "votes.csv")


@register_layout
def write_worker_files(job, directory):
    for worker, votes in job.votes.groupby(job.worker):
        votes.drop(columns=job.worker).to_csv(directory / f"{worker}.csv", index=False)


@register_layout
def write_one_hot(job, directory):
    table = pd.get_dummies(job.votes, prefix="is", columns=[job.label], dtype=int)
    table.to_csv(directory / "votes.csv", index=False)


@register_layout
def write_counts(job, directory):
    job.has_workers = False
    groups = job.votes.groupby([*job.key, *job.item_attributes, job.label])
    groups.size().unstack(fill_value=0).add_prefix("n_").to_csv(directory / "votes.csv")


@register_layout
def write_uneven_counts(job, directory):
    """An item has from 1 to about 500 votes, and no heading says that the cells are counts."""
    groups = job.votes.groupby(job.key)
    sizes = np.exp(job.rng.uniform(0, job.rng.choice([3, 6]), groups.ngroups)).astype(int)
    rows = [job.rng.choice(part.index, size) for (_, part), size in zip(groups, sizes, strict=True)]
    job.votes, job.has_workers = job.votes.loc[np.concatenate(rows)], False
    job.votes[job.label] = job.votes[job.label].replace(dict(zip("012345", "uvwxyz", strict=True)))
    counts = job.votes.groupby([*job.key, job.label]).size().unstack(fill_value=0)
    counts.to_csv(directory / "votes.csv")


@register_layout
def write_long_with_few_repeats(job, directory):
    """Only one item's workers vote again under another value of the key's last column."""
    job.votes = job.votes.rename(columns={job.worker: "worker", job.label: "label"})
    job.worker, job.label = "worker", "label"
    item_indices = job.votes.groupby(job.key).ngroup()
    job.votes = job.votes.drop(columns=job.key + job.item_attributes)
    job.key = ["item", "variant"]
    job.votes = job.votes.assign(item=item_indices // 2, variant=item_indices % 2)
    job.votes["worker"] += np.where(job.votes["item"] > 0, job.votes["variant"].astype(str), "")
    is_dropped = (job.votes["item"] > 0) & (job.rng.random(len(job.votes)) < 0.4)
    job.votes = job.votes[~is_dropped]
    write_long(job, directory)


@register_layout
def write_rules(job, directory):
    """Each rule has one label, which it gives to some of the items that have such a vote."""
    names = ["kw_good", "kw_bad", "re_good", "re_bad", "short_comment", "caps", "url", "len"]
    votes = job.votes.assign(item=job.votes.groupby(job.key).ngroup())
    labels = itertools.cycle(votes[job.label].unique())
    parts = []
    for name, label in zip(names, labels, strict=False):
        items = votes.loc[votes[job.label] == label, "item"].drop_duplicates()
        items = items.sample(frac=0.4, random_state=job.rng)
        parts.append(pd.DataFrame({"item": items, job.worker: name, job.label: label}))
    job.votes, job.key, job.item_attributes = pd.concat(parts), ["item"], []
    write_wide(job, directory)


@register_layout
def write_transposed(job, directory):
    """A row for each worker, whose bias is stronger than the differences between the items."""
    item_count, worker_count = job.rng.choice([8, 40], 2)
    means = job.rng.normal(3, 1, (worker_count, 1)) + job.rng.normal(0, 0.4, item_count)
    ratings = job.rng.normal(means, 0.5).round().clip(1, 5).astype(int)
    items = ["".join(job.rng.choice(list("bdfgkmz"), 6)) for _ in range(item_count)]
    table = pd.DataFrame(ratings, columns=pd.Index(items, name="item")).rename_axis("id")
    table.to_csv(directory / "votes.csv")
    job.votes = table.stack().rename(job.label).reset_index().astype(str)
    job.key, job.worker = ["item"], "id"


@register_layout
def write_annotation_lists(job, directory):
    records = (item | {"work": votes.to_dict("records")} for item, votes in job.iter_items())
    write_json_lines(records, directory)


@register_layout
def write_parallel_lists(job, directory):
    columns = [job.worker, job.label]
    records = (item | votes[columns].to_dict("list") for item, votes in job.iter_items())
    write_json_lines(records, directory)


@register_layout
def write_worker_objects(job, directory):
    records = (
        item | {"by": dict(zip(votes[job.worker], votes[job.label], strict=True))}
        for item, votes in job.iter_items()
    )
    write_json_lines(records, directory)


def group_votes(frame, item, worker, label):
    """Return each item's votes without its id, since several keys can identify the same items."""
    pairs = frame[label].astype(str) + (" by " + frame[worker].astype(str) if worker else "")
    return sorted(map(sorted, pairs.groupby([frame[name] for name in item]).agg(list)))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_default_or_first_listed_reading_is_correct(tmp_path, layout, seed):
    job = Job(seed * len(LAYOUTS) + list(LAYOUTS).index(layout))
    LAYOUTS[layout](job, tmp_path)
    with warnings.catch_warnings(action="error", category=fc.VotesWarning):
        try:
            votes = fc.read_votes(tmp_path)
        except ValueError as error:
            readings = parse_readings(error)
            assert readings, error
            if layout == "transposed":
                assert "whether the rows are items or workers" in str(error)
                readings = [reading for reading in readings[:2] if "item_columns" in reading[0]]
            votes = fc.read_votes(tmp_path, **readings[0][0])
    expected = group_votes(job.votes, job.key, job.has_workers and job.worker, job.label)
    actual = group_votes(votes.to_frame(), ["item"], job.has_workers and "worker", "label")
    assert actual == expected, votes.source
