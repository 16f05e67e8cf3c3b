"""The commands. Each docstring is the command's help text."""

import sys
from collections.abc import Mapping
from functools import partial

import click
lazy import pandas as pd

import fastcrowd as fc
from fastcrowd.cli import options
from fastcrowd.cli.job import Job, JobCommand, split_workers
from fastcrowd.cli.output import STANDARD_STREAM, format_preview, write_tables
from fastcrowd.cli.shell import CommandGroup
lazy from fastcrowd._runtime.formatting import truncate_value
lazy from fastcrowd._runtime.threads import limit_threads
lazy from fastcrowd.analysis.agreement.summary import Agreement
lazy from fastcrowd.analysis.prevalence.sampling import Sampling
lazy from fastcrowd.data.questions import concatenate_tables
lazy from fastcrowd.io.export.writers import Table
lazy from fastcrowd.io.options import as_list


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(fc.__version__, prog_name="fastcrowd")
def main() -> None:
    """Turn many people's noisy votes into trustworthy labels.

    A FILE is a table (CSV, TSV, Parquet, JSON, JSON Lines or xlsx), or an export of MTurk, Label
    Studio, Toloka, Prodigy, Zooniverse or Appen. "-" is standard input.

    \b
    Examples:
      fastcrowd aggregate batch.csv -o labels.csv
      fastcrowd compare votes.csv --gold truth.csv
      fastcrowd report votes.csv -o report.html
    """


job_command = partial(main.command, cls=JobCommand)


@job_command("aggregate")
@options.combine_options(options.output, options.workers, options.proba)
@options.make_output("--save", "Also save the model, for the next batch.", "model")
@options.fitting
def run_aggregate(
    job: Job, output: str | None, workers: str | None, proba: bool, save: str | None
) -> None:
    """Estimate each item's label.

    \b
    Examples:
      fastcrowd aggregate batch.csv -o labels.csv --workers workers.csv
      fastcrowd aggregate export.json --label '*' --keep text -o labels.csv
      fastcrowd aggregate export.json --label sentiment --abstain "Not sure"
      fastcrowd aggregate votes.csv -m bsp:delta=3 --gold truth.csv
      fastcrowd aggregate ann.csv bob.csv --worker-per-file
    """
    result = job.aggregate_votes()
    save_model = None if save is None else partial(result.model.save, save)
    write_tables(_build_result_tables(result, output, workers, proba), save_model)
    job.log_summary(result)


@job_command("predict")
@click.argument("model_path", metavar="MODEL")
@options.combine_options(options.output, options.workers, options.proba)
@options.combine_options(options.no_gold, options.reading)
def run_predict(job: Job, output: str | None, workers: str | None, proba: bool) -> None:
    """Label new items with a saved model, without refitting it.

    \b
    Example:
      fastcrowd aggregate monday.csv -o labels.csv --save crowd.npz
      fastcrowd predict crowd.npz tuesday.csv
    """
    assert job.model
    result = job.model.predict(job.read_votes(), threads=job.threads)
    write_tables(_build_result_tables(result, output, workers, proba))
    job.log_summary(result)


def _build_result_tables(
    result: fc.Result | fc.Results, output: str | None, workers: str | None, proba: bool
) -> dict[str | None, Table]:
    if isinstance(result, fc.Result):  # Unlike `item_table`, this does not import pandas.
        items = result.votes.item_columns.prepend_encoded(result.get_item_columns(proba))
    else:
        items = result.item_table(proba)
    return {output: items} | ({workers: result.worker_table()} if workers else {})


@job_command("compare")
@options.output
@click.option(
    "-m",
    "--method",
    "method_names",
    metavar="NAME",
    multiple=True,
    help=f"{options.METHOD_HELP} Repeatable; the first is the baseline.  "
    "[default: majority, dawid-skene and auto; for ratings mean, median and auto]",
)
@options.reading
def run_compare(job: Job, output: str | None, method_names: tuple[str, ...]) -> None:
    """Score methods on gold labels that are held out of their fits.

    \b
    Examples:
      fastcrowd compare votes.csv --gold truth.csv
      fastcrowd compare votes.csv --gold-column truth -m majority -m dawid-skene
    """
    methods = {name: options.parse_method(name) for name in method_names} or None
    votes = job.read_votes()
    if not any(part.gold for part in (votes.values() if isinstance(votes, Mapping) else [votes])):
        raise ValueError("there are no gold labels to score on; pass --gold or --gold-column")
    write_tables({output: fc.compare(votes, methods, threads=job.threads)})


@job_command("report")
@options.make_output("-o --output", "The HTML file to write.", "report", required=True)
@options.make_repeatable("--truth", "FILE", "The true labels of a random sample, to score on.")
@options.fitting
def run_report(job: Job, output: str, truth: str | list[str] | None) -> None:
    """Write one HTML page on the labels, the workers and their agreement.

    \b
    Example:
      fastcrowd report batch.csv -o report.html
    """
    result = job.aggregate_votes()
    fc.report(result, output, truth=truth)
    job.log_summary(result)


@job_command("review")
@options.make_output(
    "-o --output",
    "A .csv or .tsv file, an .xlsx workbook, or a .json file of tasks for Label Studio.  "
    "[default: CSV on standard output, or its first rows on a terminal]",
    "review sheet",
)
@click.option(
    "--size",
    type=click.FloatRange(0, min_open=True),
    metavar="NUMBER",
    help="The number of items, or if below 1 their proportion.  [default: 10%, at least 50]",
)
@click.option("--random", is_flag=True, help="Sample 100 items at random instead, for prevalence.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the sample.")
@options.fitting
def run_review(job: Job, output: str | None, size: float | None, random: bool, seed: int) -> None:
    """List the items whose true labels would most improve all the labels.

    The expert fills in the column `truth`, and --gold reads the filled sheet. A sheet with
    answers is never overwritten.

    \b
    Example:
      fastcrowd review votes.csv --keep text -o review.xlsx
      fastcrowd aggregate votes.csv --gold review.xlsx -o labels.csv
    """
    path = None if output == STANDARD_STREAM else output
    result = job.aggregate_votes()
    size = int(size) if size and size.is_integer() else size
    sheet = fc.review(result, path, size=size, random=random, seed=seed)
    job.log_summary(result)
    if path is None:
        write_tables({output: sheet})
    elif sheet.empty:
        job.log(f"every item has gold, so {path} has no rows")
    else:
        flag = "prevalence --truth" if random else "--gold"
        job.log(f"wrote {len(sheet):,} rows to {path}; fill in `truth`, and pass it to {flag}")


@job_command("assign")
@options.output
@click.option("--budget", type=click.IntRange(1), required=True, help="The number of votes to buy.")
@options.make_repeatable("--workers", "WORKER", "The available workers.  [default: all]")
@click.option("--candidates", metavar="FILE", help="The only pairs of item and worker to buy.")
@click.option("--max-per-worker", type=click.IntRange(1), help="The most votes for one worker.")
@options.fitting
def run_assign(
    job: Job,
    output: str | None,
    budget: int,
    workers: str | list[str] | None,
    candidates: str | None,
    max_per_worker: int | None,
) -> None:
    """Choose which worker should vote on which item next.

    \b
    Examples:
      fastcrowd assign votes.csv --budget 500 --max-per-worker 50 -o next.csv
      fastcrowd assign votes.csv --budget 100 --workers ann,bob --keep text
    """
    result = job.aggregate_votes()
    if isinstance(result, fc.Results):
        raise ValueError("assign takes one question; select it with --label")
    plan = fc.assign_votes(result, budget, split_workers(workers), candidates, max_per_worker)
    write_tables({output: plan})
    job.log_summary(result)
    job.log(f"assigned {len(plan):,} of {budget:,} votes")


@job_command("prevalence")
@options.output
@options.make_repeatable("--truth", "FILE", "The true labels of a random sample of the items.")
@options.make_repeatable("--by", "COLUMN", "Estimate separately for each value of this column.")
@click.option(
    "--sampling",
    type=click.Choice(["random", "by_class"]),
    help="Whether --truth was drawn from all items, or by class.  [default: inferred]",
)
@options.fitting
def run_prevalence(
    job: Job,
    output: str | None,
    truth: str | list[str] | None,
    by: str | list[str] | None,
    sampling: Sampling | None,
) -> None:
    """Estimate each class's proportion, such as a pass rate, or the mean rating.

    A random sample of true labels corrects the workers' errors, and gives a 95% interval.

    \b
    Example:
      fastcrowd review verdicts.csv --random -o sample.xlsx
      fastcrowd prevalence verdicts.csv --truth sample.xlsx --by model
    """
    keep, key = as_list(job.read_options["keep"]), as_list(job.read_options["item"])
    job.read_options["keep"] = (
        keep + [name for name in as_list(by) if name not in keep + key] or None
    )
    result = job.aggregate_votes()
    job.log_summary(result)
    write_tables({output: fc.prevalence(result, truth, by, sampling=sampling)})


@job_command("rank")
@options.combine_options(options.output, options.workers)
@options.make_output("--report", "Also write an HTML page with the leaderboard.", "report")
@click.option("--left", metavar="COLUMN", help="The column of left items.")
@click.option("--right", metavar="COLUMN", help="The column of right items.")
@options.make_repeatable("--covariates", "COLUMN", "A left-minus-right difference to control for.")
@click.option("--cluster-by", metavar="COLUMN", help="Rows that share a value are correlated.")
@click.option("--side-bias/--no-side-bias", default=None, help="[default: if sides are mixed]")
@click.option("--regularization", type=float, default=1.0, help="The prior's weight.  [default: 1]")
@options.combine_options(options.abstain, options.no_worker, options.file_reading)
def run_rank(job: Job, output: str | None, workers: str | None, report: str | None) -> None:
    """Score and rank items from pairwise comparisons.

    \b
    Example:
      fastcrowd rank arena.csv --cluster-by prompt -o scores.csv --report leaderboard.html
    """
    ranking = fc.rank_items(job.files, threads=job.threads, **job.read_options)
    tables = {output: ranking.item_table()} | ({workers: ranking.worker_table()} if workers else {})
    write_tables(tables, partial(fc.report, ranking, report) if report else None)
    job.log(repr(ranking))


@job_command("spans")
@options.combine_options(options.output, options.workers)
@options.make_output("--tags", "Also write a table of each item's BIO tags.")
@options.make_output("--predictions", "Also write JSON tasks for Label Studio.", "prediction file")
@options.make_output("--report", "Also write an HTML page of disputed passages.", "report")
@click.option("--start", metavar="COLUMN", help="The column of start offsets.")
@click.option("--end", metavar="COLUMN", help="The column of exclusive end offsets.")
@click.option("--text", metavar="COLUMN", help="The column of each item's text or tokens.")
@options.combine_options(options.item, options.gold, options.no_gold, options.fold_labels)
@options.file_reading
def run_spans(
    job: Job, output: str | None, workers: str, tags: str, predictions: str, report: str
) -> None:
    """Merge several workers' entities or highlights into one set of spans.

    \b
    Example:
      fastcrowd spans export.json -o spans.csv --workers workers.csv --report spans.html
    """
    result = fc.aggregate_spans(job.files, threads=job.threads, **job.read_options)
    builders = {workers: result.worker_table, tags: result.tag_table}
    tables = {path: build_table() for path, build_table in builders.items() if path}
    if predictions:
        result.write_label_studio(predictions)
    if report:
        fc.report(result, report)
    write_tables({output: result.span_table()} | tables)
    job.log(repr(result))


@job_command("agreement")
@options.output
@options.make_output("--pairs", "Also write Cohen's kappa for each pair of workers.")
@options.combine_options(options.no_gold, options.reading)
def run_agreement(job: Job, output: str | None, pairs: str | None) -> None:
    """Measure the agreement between workers.

    Each question has a row with no class, and then a row for each class against the rest.
    Krippendorff's alpha is good from 0.8, and poor under 0.667.

    \b
    Examples:
      fastcrowd agreement export.json --label '*'
      fastcrowd agreement ratings.csv --scale ordinal --pairs pairs.csv
    """
    with limit_threads(job.threads):
        agreement = fc.agreement(job.read_votes())
        tables: dict[str | None, pd.DataFrame] = {pairs: agreement.pairs()} if pairs else {}
    by_question = agreement if isinstance(agreement, dict) else {None: agreement}
    if output is None and sys.stdout.isatty():
        write_tables(tables)
        click.echo("\n\n".join(_format_agreement(*entry) for entry in by_question.items()))
        return
    rows = {question: _build_agreement_table(part) for question, part in by_question.items()}
    write_tables({output: rows[None] if None in rows else concatenate_tables(rows), **tables})
    job.log(repr(agreement))


def _format_agreement(question: object, agreement: Agreement) -> str:
    text = repr(agreement) if question is None else f"{truncate_value(question)}: {agreement!r}"
    if agreement.level == "interval":
        return text
    return f"{text}\n\n{format_preview(agreement.by_class())}"


def _build_agreement_table(agreement: Agreement) -> pd.DataFrame:
    parts = [agreement.table().assign(verdict=agreement.verdict)]
    if agreement.level != "interval":
        parts.append(agreement.by_class().astype({"class": object}))
    table = pd.concat(parts, ignore_index=True)
    return table[sorted(table, key=lambda name: name != "class")]
