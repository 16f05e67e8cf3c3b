"""The checks that every reading passes, whether it was requested, guessed or only suggested."""

import re

import numpy as np

from fastcrowd._runtime.arrays import BoolArray
from fastcrowd._runtime.errors import format_values
from fastcrowd._runtime.formatting import format_count
from fastcrowd.encoding import Encoded, concatenate_columns
from fastcrowd.io import names as naming
from fastcrowd.io.errors import AmbiguousLayoutError, LayoutCandidate
from fastcrowd.io.formats.table_reader import is_determined_by, is_filled
from fastcrowd.io.layouts import headings, statistics
from fastcrowd.io.layouts.columns import LayoutResult
from fastcrowd.io.layouts.statistics import MIN_TESTED_VOTES, VoteSample, count_pairs, sample_groups
from fastcrowd.io.normalize.labels import compute_label_key
from fastcrowd.io.options import Options, as_list

_MAX_GUESSED_REPEATS = 0.2
_MAX_COMPARED_WORKERS = 50
_MAX_QUESTIONS = 12
_MAX_SCANNED_VOTES = 100_000  # In a larger job, only repeats justify reading the other columns.
_MAX_WEAK_AGREEMENT = 0.2
_MIN_UNANIMOUS_PAIRS = 50


def check_results(results: list[LayoutResult], requested: Options, is_guess: bool) -> list[str]:
    """Return the warnings about one job's tables, or raise `AmbiguousLayoutError`."""
    first, options = results[0], results[0].options
    may_have_key = any(r.is_candidate or r.unused_columns or r.table.title for r in results)
    if not (may_have_key or is_guess or options.has_column_layout):
        return []  # Three named columns have no other reading.
    if may_have_key and options.worker_columns and len(results) == 1:
        may_have_key = bool(first.encode_groups(options.item or []))
    checker = _Checker(results, requested, is_guess)
    if may_have_key and requested.repeats is None:
        checker.check_key()
    checker.check_votes()
    if options.worker_columns:
        checker.check_worker_columns()
    elif options.label and requested.label is None and first.rows is None:
        checker.check_label_column()
    return checker.warnings


def _concatenate(columns: list[Encoded]) -> Encoded:
    return columns[0] if len(columns) == 1 else concatenate_columns(columns)


class _Checker:
    """The votes of all `results` together. `requested` has the options that the caller set."""

    def __init__(self, results: list[LayoutResult], requested: Options, is_guess: bool) -> None:
        self.results, self.first, self.options = results, results[0], results[0].options
        self.requested, self.is_guess, self.warnings = requested, is_guess, list[str]()
        tables = [result.answers for result in results]
        workers = [table.workers for table in tables if table.workers]
        self.workers = _concatenate(workers) if len(workers) == len(tables) else None
        self.items = _concatenate([table.items for table in tables])
        self.labels = _concatenate([next(iter(t.questions.values())).values for t in tables])
        self.voters = self.workers.codes if self.workers else np.zeros_like(self.items.codes)
        self.sample = VoteSample(self.items.codes, self.voters, self.labels, requested.abstentions)

    def reject(self, message: str, option: str, *readings: LayoutCandidate) -> None:
        """Refuse a guess, unless the caller has set `option`."""
        if self.is_guess and getattr(self.requested, option) is None:
            raise AmbiguousLayoutError(message, readings)

    def reject_or_warn(self, message: str, option: str, *readings: LayoutCandidate) -> None:
        self.reject(message, option, *readings)
        self.warnings.append(message)

    def check_key(self) -> None:
        """Refuse a key if further columns remove its repeated votes or explain disagreements."""
        items, workers, first = self.items, self.workers, self.first
        # Without workers, a repeat is a second row of counts or of labels for one item.
        starts_row = np.concatenate([[] if workers else r.starts_row for r in self.results])
        if not workers and starts_row.all():
            return
        stride = int(self.voters.max(initial=0)) + 2
        dtype = np.int32 if len(items.ids) * stride < 2**31 else np.int64  # Sorts twice as fast.
        pairs = np.multiply(items.codes, stride, dtype=dtype) + self.voters + 1
        pairs = np.sort(pairs if workers else pairs[starts_row])
        repeats = pairs[1:][pairs[1:] == pairs[:-1]] // stride
        may_be_pooled = workers and self.requested.item is None and len(pairs) <= _MAX_SCANNED_VOTES
        if not (len(repeats) or may_be_pooled):
            return
        is_vote = is_filled(items) & (is_filled(workers) if workers else starts_row)
        has_repeats = np.isin(items.codes, repeats) & is_vote
        rows = sample_groups(items.codes) & is_vote
        rows[has_repeats] = sample_groups(np.unique_inverse(items.codes[has_repeats])[1])
        key = first.select("item")
        is_key = len(key) == max(len(first.answers.key), 1)  # Unlike slots, or no column at all.
        base = key if is_key else ["item"]
        count = format_count(len(repeats), "repeated vote" if workers else "repeated row")
        if keys := self.find_finer_keys(base, rows):
            added = format_values(naming.exclude_names(keys[0], base))
            effect = f"would remove {count}" if len(repeats) else "separates votes that disagree"
            remedy = ", or pass repeats='merge' if these are repeats" if len(repeats) else ""
            raise AmbiguousLayoutError(
                f"{added} {effect}, so {format_values(base)} may not identify the items; "
                f"list the key's columns in item={remedy}",
                map(statistics.to_item_candidate, keys if is_key else []),
            )
        has_many_repeats = has_repeats.any() and len(repeats) > _MAX_GUESSED_REPEATS * len(pairs)
        if first.is_candidate and workers and has_many_repeats:
            raise AmbiguousLayoutError(f"{count} ({first.answers.source}); pass item= or repeats=")

    def find_finer_keys(self, base: list[str], rows: BoolArray) -> list[list[str]]:
        """Return the keys that fit the votes in `rows` better than the columns `base` do."""
        items, voters = self.items.take(rows), self.voters[rows]
        has_repeats = count_pairs(items.codes, voters) > 0
        parts = [result.read_item_attributes() for result in self.results]
        columns = {}
        for name in filter(lambda name: all(name in part for part in parts), parts[0]):
            column = _concatenate([part[name] for part in parts])
            may_be_shared = has_repeats or 2 * len(column.ids) <= len(column.codes)
            if may_be_shared and not is_determined_by(column := column.take(rows), items):
                columns[name] = column
        codes = {n: c.codes for n, c in columns.items() if is_filled(c).mean() > 0.5}
        workers, labels = voters if self.workers else None, self.labels.take(rows)
        keys = statistics.find_keys(dict.fromkeys(base, items.codes) | codes, workers, base)
        for name, values in codes.items() if self.workers and not keys else ():
            describes_workers = count_pairs(voters, values) == count_pairs(voters) > 0
            # A column such as label_id restates the vote, so its parts are all unanimous.
            key_codes = items.codes, values
            is_unanimous = count_pairs(*key_codes, labels.codes) == count_pairs(*key_codes)
            if describes_workers or (is_unanimous and not has_repeats):
                continue
            if not count_pairs(items.codes, voters, values):
                sample = VoteSample(items.codes, values, labels)
                if sample.is_split(may_be_key=has_repeats or naming.is_id_name(name)):
                    keys.append([*base, name])
        return keys

    def check_votes(self) -> None:
        """Check that the labels are labels, and that the workers share items and labels."""
        options, sample, source = self.options, self.sample, self.first.answers.source
        items, workers = self.items, self.workers
        wide_option = "worker_columns" if options.is_wide else ""
        if sample.is_prose and options.classes is None and not options.tick_separator:
            message = f"the labels are prose or markup ({source}); pass label= or worker_columns="
            self.reject_or_warn(message, wide_option or "label")
        if options.class_columns and not workers and not is_filled(items).all():
            self.reject("some rows have no item; pass item=", "item", {"item": False})
        if not workers or len(voters := np.unique(sample.workers)) < 2:
            return
        option = wide_option or "worker"
        is_disjoint = count_pairs(sample.items) == count_pairs(sample.items, sample.workers)
        if is_disjoint and is_determined_by(workers, items):  # The sample may miss overlap.
            is_declared = options.worker_per_file and not self.first.is_candidate
            if not is_declared and not headings.parse_worker_grid(options.worker_columns or []):
                key = format_values(self.first.select("item")) or "the item"
                cause = f"no two workers share an item, as happens if {key} differs in every row"
                hint = f"confirm or correct this reading ({source}) with item= and {option}="
                self.reject(f"{cause}; {hint}", wide_option or "item")
            return
        if len(voters) > _MAX_COMPARED_WORKERS or sample.is_numeric:
            return
        names = workers.ids.values
        are_labels = set(map(compute_label_key, names[voters].tolist())) <= {*sample.label_texts}
        if are_labels and not options.has_column_layout:
            cause = f"the workers and the labels have the same values ({source})"
            self.reject_or_warn(f"{cause}; choose with worker= or worker_columns=", "worker")
        groups = []
        for group in sample.group_workers(min_shared=0):
            labels = sample.labels[np.isin(sample.workers, group)]
            if len(labels) >= MIN_TESTED_VOTES and 1 < len({*labels}) <= statistics.MAX_CLASSES:
                groups.append(format_values(names[group].tolist()))
        if len(groups) > 1:
            cause = f"the workers {groups[0]} and {groups[1]} have no label in common"
            self.reject_or_warn(f"{cause}; spell them alike, or choose with {option}=", option)

    def check_label_column(self) -> None:
        """Refuse an inferred label that may be a confidence, the truth or the judged text."""
        first, sample, names = self.first, self.sample, self.options.label
        if first.is_candidate or not first.unused_columns:
            return
        is_unanimous = sample.agreement == 1 and count_pairs(sample.items) >= _MIN_UNANIMOUS_PAIRS
        is_standard = naming.find_standard_columns(names, "label")
        if not is_unanimous and (is_standard or sample.agreement >= _MAX_WEAK_AGREEMENT):
            return
        roles = first.select("item"), first.select("worker")
        columns = first.read_scalars(first.find_questions(first.unused_columns, *roles))
        error, codes, labels = max(sample.agreement_error, 0.05), first.answers.items.codes, []
        for name, column in columns.items():
            other = VoteSample(codes, codes, column)
            if is_unanimous:  # Votes have the classes of their truth, but not of a judged text.
                is_text = not sample.is_numeric and len(sample.label_texts) > statistics.MAX_CLASSES
                has_classes = np.isin(other.label_texts, sample.label_texts).mean() > 0.5
                is_better = (is_text or has_classes) and 3 * error < other.agreement < 0.95
            else:
                is_better = other.agreement > sample.agreement + 2 * error
            if is_better and not statistics.is_unique(column):
                labels.append(name)
        if labels:
            cause = "never differ" if is_unanimous else "hardly agree"
            message = f"workers {cause} on {names[0]!r}, but do on {format_values(labels)}"
            readings = [{"label": name} for name in labels + names]
            raise AmbiguousLayoutError(f"{message}; pass label=", readings)

    def check_worker_columns(self) -> None:
        """Check that the columns of a wide table are workers, and that they are all the workers."""
        first, sample, names = self.first, self.sample, self.options.worker_columns
        selectors = as_list(self.requested.worker_columns)
        if first.unused_columns and (not selectors or any(map(naming.is_pattern, selectors))):
            self.check_omitted_columns()
        if selectors or self.options.label is not None:
            return
        subject = format_values(names)
        confirmation = f"pass worker_columns={headings.to_selector(first.table.names, names)!r}"
        is_series = headings.group_by_stem(names) or headings.parse_worker_grid(names)
        are_questions = headings.are_question_names(names)
        may_be_questions = not is_series and len(names) <= _MAX_QUESTIONS
        if are_questions or (may_be_questions and sample.has_chance_agreement):
            reason = "are named like questions" if are_questions else "agree no more than by chance"
            cause = f"{subject} {reason}, so they may be one person's answers"
            hint = "if so, pass all files with worker_per_file=True and label="
            self.reject(f"{cause}; {hint}; if not, {confirmation}", "worker_columns")
        labels = first.read_scalars(naming.find_standard_columns(first.unused_columns, "label"))
        match_rates = {label: self.match_final_label(label) for label in labels}
        has_other_label = min(match_rates.values(), default=1) < 0.5
        is_text = not sample.is_numeric and (has_other_label or sample.item_count > 4)
        if sample.has_negligible_agreement and (has_other_label or is_text):
            cause = f"{subject} almost never agree, so they may name people and not contain votes"
            message = f"{cause}; if so, name them with worker=; if not, {confirmation}"
            if is_text:
                self.reject(message, "worker_columns")
            if has_other_label:
                self.warnings.append(message)
        elif label := next((name for name, rate in match_rates.items() if 0 < rate < 1), None):
            cause = f"{label!r} is left out, but in some rows it equals none of the votes"
            hint = f"pass gold_column={label!r} if it is the truth, or worker_columns="
            self.warnings.append(f"{cause}; {hint}")

    def match_final_label(self, label: str) -> float:
        """Return the proportion of the rows with votes in which `label` equals one of the votes."""
        sample = VoteSample.from_columns(self.first.table, [label, *self.options.worker_columns])
        is_compared = (sample.workers == 0) & (statistics.count_equal(sample.items) > 1)
        matches = statistics.count_equal(sample.items, sample.labels)[is_compared] > 1
        return float(matches.mean()) if len(matches) else 1.0

    def check_omitted_columns(self) -> None:
        """Find unused columns that have the name pattern and the labels of the worker columns."""
        table, names = self.first.table, self.options.worker_columns
        prefix, suffix = map(re.escape, headings.find_common_affixes(names))
        pattern = re.compile(f"^{prefix}.*{suffix}$") if prefix or suffix else headings.WORKER_WORD
        others = naming.exclude_summaries(list(filter(pattern.search, self.first.unused_columns)))
        # A heading such as rater1_size is another question, and rater_id has no votes.
        questions = (group.values() for group in headings.parse_worker_grid(others).values())
        fields = [n for n in others if naming.is_id_name(n) or n.startswith(tuple(names))]
        others = list(self.first.read_scalars(naming.exclude_names(others, fields, *questions)))
        groups = VoteSample.from_columns(table, names + others).group_workers() if others else []
        indices = [i - len(names) for group in groups if group[0] < len(names) for i in group]
        if omitted := [others[index] for index in indices if index >= 0]:
            complete = [name for name in table.names if name in omitted or name in names]
            reading = {"worker_columns": headings.to_selector(table.names, complete)}
            cause = f"{format_values(omitted)} may be workers like {format_values(names, 2)}"
            message = f"{cause}, but are left out; list the workers in worker_columns="
            self.reject_or_warn(message, "worker_columns", reading)
