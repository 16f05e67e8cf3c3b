"""The protocol of section 5.2 of de Alfaro et al. (2015), on PAN-WVC-10 (Potthast 2010)."""

import pandas as pd

import fastcrowd as fc

COLUMNS = ["editid", "annotatorid", "class", "submittime"]
NOT_VOTES = ["dunno", "error"]


def read_dataset(path):
    """Return the first 5 votes on each edit with over 25, and the majority of all as its truth.

    An edit whose votes split evenly has no truth, and is left out.
    """
    rows = pd.read_csv(path, usecols=COLUMNS).dropna()
    rows = rows[~rows["class"].isin(NOT_VOTES)]
    rows = rows[rows.groupby("editid")["class"].transform("size") > 25]
    if rows.empty:
        raise ValueError(f"no edit in {path} has more than 25 votes; give the whole file")
    labels = fc.aggregate(to_votes(rows), "majority").item_table()
    truth = labels[~labels["tied"]].set_index("item")["label"]

    rows = rows[rows["editid"].isin(truth.index)]
    times = pd.to_datetime(rows["submittime"], format="mixed", utc=True)
    in_order = rows.loc[times.sort_values(kind="stable").index]
    return to_votes(in_order.groupby("editid").head(5)), truth


def to_votes(rows):
    return fc.Votes(rows["editid"], rows["annotatorid"], rows["class"])
