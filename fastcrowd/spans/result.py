"""`aggregate_spans`, and the `SpanResult` that it returns."""

import json
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from fastcrowd._runtime.formatting import format_count
from fastcrowd._runtime.threads import limit_threads
from fastcrowd.io.export.outputs import open_output
from fastcrowd.spans.candidates import build_candidates
from fastcrowd.spans.job import SpanJob, find_distinct, slice_text
from fastcrowd.spans.metrics import build_worker_table
from fastcrowd.spans.model import fit_model
from fastcrowd.spans.reading import MAX_OFFSET, SpanOptions, read_job

_OPTIONS = {"item", "worker", "start", "end", "label", "text", "worker_per_file"}
_OPTIONS |= {"exclude_workers", "fold_labels", "format", "header", "sheet", "encoding"}


def aggregate_spans(
    spans: Any, lengths: Any = None, gold: Any = None, *, threads: int | None = None, **options: Any
) -> SpanResult:
    """Merge several workers' entities or highlights into one set of spans.

    Parameters
    ----------
    spans : frame, dict, path or list of paths
        Rows of item, worker, start, end and label, where `end` is exclusive. A worker who saw an
        item and marked nothing has one row with no start. Or rows with a list of BIO tags, a dict
        of such lists by worker, a CoNLL file for each worker, or an export of Label Studio,
        Prodigy, doccano or Argilla.
    lengths : dict or series, optional
        Each item's length by id, in the unit of the offsets. A text column can give it instead.
    gold : frame, path or False, optional
        All the true spans of some items. The default is those that an export marks as correct.
    threads : int, optional
        The maximum number of threads. Results do not depend on it.
    **options
        `item`, `worker`, `start`, `end`, `label` and `text` name columns whose names are not
        standard. `worker_per_file`, `exclude_workers`, `fold_labels`, `format`, `header`,
        `sheet` and `encoding` are as in `read_votes`.

    Returns
    -------
    SpanResult

    Examples
    --------
    >>> tags = {"ann": [["B-PER", "I-PER", "O"]], "bob": [["B-PER", "I-PER", "O"]]}
    >>> aggregate_spans(tags).span_table().drop(columns="confidence")
       item  start  end label
    0     0      0    2   PER
    """
    if unknown_names := options.keys() - _OPTIONS:
        raise TypeError(
            f"aggregate_spans() got an unexpected keyword argument {min(unknown_names)!r}"
        )
    with limit_threads(threads):
        return SpanResult(read_job(spans, lengths, gold, SpanOptions(**options)))


class SpanResult:
    """The result of `aggregate_spans`, which `evaluate`, `agreement` and `report` also take.

    Examples
    --------
    >>> aggregate_spans({"ann": [["B-PER", "O"]], "bob": [["B-PER", "O"]]})
    SpanResult(1 span in 1 item, by 2 workers)
    """

    def __init__(self, job: SpanJob) -> None:
        self.job, self.candidates = job, build_candidates(job)
        is_selected, self.candidate_confidence = fit_model(job, self.candidates)
        self.spans, indices = find_distinct(self.candidates.spans.take(is_selected))
        self._confidence = np.empty(len(indices))
        self._confidence[indices] = self.candidate_confidence[is_selected]

    def __repr__(self) -> str:
        spans = format_count(len(self.spans.starts), "span")
        items = format_count(len(self.job.items), "item")
        return f"SpanResult({spans} in {items}, by {format_count(len(self.job.workers), 'worker')})"

    def span_table(self) -> pd.DataFrame:
        """Return item, start, end, label and confidence, and the covered text if it is known.

        The confidence is the probability that the boundaries and the label are all correct.
        """
        items, starts, ends, labels = self.spans
        columns = {"item": self.job.items.to_pandas(items), "start": starts, "end": ends}
        columns |= {"label": self.job.labels.to_pandas(labels), "confidence": self._confidence}
        if any(self.job.texts):
            rows = zip(self.job.texts[items], starts.tolist(), ends.tolist(), strict=True)
            columns["text"] = pd.array([row[0] and slice_text(*row) for row in rows], "str")
        return pd.DataFrame(columns)

    def worker_table(self) -> pd.DataFrame:
        """Return worker, item_count, precision, recall, f1 and flag, against the merged spans."""
        return build_worker_table(self.job, self.spans)

    def tag_table(self) -> pd.DataFrame:
        """Return item and bio_tags, a list with a tag for each token or character.

        Raises `ValueError` if two spans overlap, which BIO tags cannot represent.
        """
        job = self.job
        last_ends = np.zeros(len(job.items), np.int64)
        np.maximum.at(last_ends, self.candidates.spans.groups, self.candidates.spans.ends)
        lengths = np.where(job.lengths == MAX_OFFSET, last_ends, job.lengths)
        tags = [["O"] * length for length in lengths.tolist()]
        for item, start, end, code in zip(*self.spans, strict=True):
            if tags[item][start] != "O":
                raise ValueError(
                    f"Spans overlap at offset {start} of item {job.items.values[item]}, which "
                    "BIO tags cannot represent; use the table of spans."
                )
            label = job.labels.values[code]
            tags[item][start:end] = [f"B-{label}"] + [f"I-{label}"] * (end - start - 1)
        return pd.DataFrame({"item": job.items.to_pandas(), "bio_tags": tags})

    def write_label_studio(
        self, path: str | PathLike[str], *, from_name: str = "label", to_name: str = "text"
    ) -> None:
        """Write a JSON file of tasks that Label Studio imports, with the spans as predictions.

        `from_name` is the name of the project's Labels tag. `to_name` is the name of its Text tag,
        and of the data field that this tag shows. Tokens are joined by spaces.
        """
        job = self.job
        if (is_missing := pd.isna(job.texts)).any():
            item = job.items.values[is_missing.argmax()]
            raise ValueError(f"Label Studio requires each item's text, and item {item} has none.")
        tasks: list[Any] = []
        for item_id, text in zip(job.items.values.tolist(), job.texts, strict=True):
            data = {"item": item_id, to_name: slice_text(text, 0, MAX_OFFSET)}
            prediction = {"model_version": "fastcrowd", "result": []}
            tasks.append({"data": data, "predictions": [prediction]})
        tags = {"from_name": from_name, "to_name": to_name, "type": "labels"}
        for item, start, end, code, score in zip(*self.spans, self._confidence, strict=True):
            text, labels = slice_text(job.texts[item], start, end), [str(job.labels.values[code])]
            end = len(slice_text(job.texts[item], 0, end))  # In characters, even among tokens.
            value = {"start": end - len(text), "end": end, "text": text, "labels": labels}
            tasks[item]["predictions"][0]["result"].append(tags | {"value": value, "score": score})
        with open_output(path, "prediction file") as stream:
            stream.write(json.dumps(tasks, default=str).encode())
