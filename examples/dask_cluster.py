"""Label votes on a Dask cluster, here two processes on this machine. Needs the 'dask' extra.

python examples/dask_cluster.py
"""

import tempfile

import dask.dataframe as dd
from dask.distributed import Client

import fastcrowd as fc
from fastcrowd.simulation import simulate_rows

if __name__ == "__main__":
    # To use an existing cluster, pass its scheduler's address instead.
    local_options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        Client(dashboard_address=None, **local_options),
        tempfile.TemporaryDirectory() as directory,
    ):
        rows, _ = simulate_rows(n_items=50_000, n_workers=2_000)
        rows.to_parquet(f"{directory}/votes.parquet")

        result = fc.aggregate(dd.read_parquet(f"{directory}/votes.parquet"), "dawid-skene")
        result.item_table().to_parquet(f"{directory}/labels", write_index=False)

        print(result)
        print(dd.read_parquet(f"{directory}/labels").head())
        print(result.worker_table().head())
