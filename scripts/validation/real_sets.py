"""Loading of real data sets with true labels from a data directory.

Its `sources.csv` has the columns name, folder, kind and family. Each subdirectory has `votes.csv`
and `truth.csv`, which may be compressed. The kind "ratings" uses the interval scale.
"""

import pandas as pd

import fastcrowd as fc


def iter_real_sets(directory, ratings=False):
    """Yield each data set's row in `sources.csv`, its votes, and its known true labels."""
    sources = pd.read_csv(directory / "sources.csv")
    for source in sources[(sources["kind"] == "ratings") == ratings].itertuples():
        rows, truth = (
            pd.read_csv(
                next((directory / source.folder).glob(f"{name}.csv*")), keep_default_na=False
            )
            for name in ["votes", "truth"]
        )
        votes = fc.Votes.from_frame(rows, scale="interval" if ratings else "nominal")
        truth = truth.drop_duplicates("item").set_index("item")["truth"]
        yield source, votes, truth[truth.index.isin(votes.items)]
