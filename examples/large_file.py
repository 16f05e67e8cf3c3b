"""Label a Parquet file on one machine. It is read in batches, so it may hold 100 million votes.

python examples/large_file.py [VOTES.parquet]

Without a file, it generates one with simulated votes.
"""

import sys
import tempfile
from pathlib import Path

import fastcrowd as fc
from fastcrowd.simulation import simulate_rows

with tempfile.TemporaryDirectory() as directory:
    path = Path(sys.argv[1] if sys.argv[1:] else f"{directory}/votes.parquet")
    if not sys.argv[1:]:
        simulate_rows(n_items=500_000, n_workers=25_000)[0].to_parquet(path)
    votes = fc.read_votes(path)

print(votes)
result = fc.aggregate(votes, "dawid-skene", progress=sys.stderr.isatty())
print(result.item_table().head())
