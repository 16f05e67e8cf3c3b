"""The options that several commands share."""

import ast
import re
from collections.abc import Callable
from typing import Any

import click

from fastcrowd import methods
lazy from fastcrowd.io.export.outputs import OutputKind
lazy from fastcrowd.methods.base import Method

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

METHOD_HELP = (
    f"One of {', '.join(methods.NAMES)}. "
    "Parameters follow a colon, as in bsp:delta=3,iterations=20."
)


def combine_options(*options: Decorator) -> Decorator:
    def add_options(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def make_repeatable(flag: str, metavar: str, help: str) -> Decorator:
    """Return an option whose value is a string if it is passed once, and a list if repeated."""

    def unwrap_values(_: object, __: object, values: tuple[str, ...]) -> str | list[str] | None:
        return values[0] if len(values) == 1 else list(values) or None

    return click.option(
        flag, metavar=metavar, multiple=True, callback=unwrap_values, help=f"{help} Repeatable."
    )


def _parse_scales(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> str | dict[str, str] | None:
    """Return one scale, or a dict of scales by question."""
    choice = click.Choice(["nominal", "ordinal", "interval"])
    parts = (text.rpartition("=") for text in values)
    scales = {question: choice.convert(scale, option, context) for question, _, scale in parts}
    if len(scales) < len(values) or ("" in scales and len(values) > 1):
        raise click.UsageError("--scale takes one value; pass it once, or once for each question")
    return scales.get("") or scales or None


class OutputPath(click.types.StringParamType):
    """The type of an option that names an output, which is validated before the command runs."""

    def __init__(self, kind: OutputKind) -> None:
        self.kind = kind


def make_output(
    flags: str, help: str, kind: OutputKind = "result table", **extra: Any
) -> Decorator:
    return click.option(*flags.split(), type=OutputPath(kind), metavar="FILE", help=help, **extra)


output = make_output(
    "-o --output",
    "A .csv, .tsv, .parquet or .jsonl file.  "
    "[default: CSV on standard output, or its first rows on a terminal]",
)
workers = make_output("--workers", "Also write the table of workers.")
proba = click.option("--proba", is_flag=True, help="Add each class's probability, as proba_CLASS.")
item = make_repeatable("--item", "COLUMN", "The column of item ids; several make one key.")
no_worker = click.option("--no-worker", is_flag=True, help="The votes have no worker ids.")
gold = make_repeatable("--gold", "FILE", "A table of items and their known labels.")
no_gold = click.option("--no-gold", is_flag=True, help="Ignore the gold marks in an export.")
abstain = make_repeatable("--abstain", "LABEL", "A label that marks an abstention.")
fold_labels = click.option(
    "--fold-labels/--no-fold-labels",
    default=True,
    help="Whether Cat and cat are one class, and such ids an error.  [default: yes]",
)

# `Job` passes these to the reader by name, except for the files, --threads and --quiet.
file_reading = combine_options(
    click.argument("files", nargs=-1, required=True, metavar="FILE..."),
    click.option("--worker", metavar="COLUMN", help="The column of worker ids."),
    click.option("--worker-per-file", is_flag=True, help="Each file or sheet is one worker's."),
    make_repeatable("--exclude-workers", "WORKER", "A worker whose votes are dropped."),
    make_repeatable("--label", "COLUMN", "The label column or question; '*' for all."),
    click.option(
        "--format",
        metavar="NAME",
        help="Overrides detection: long, wide, mturk, label-studio, toloka, prodigy, "
        "zooniverse, appen, argilla, doccano, sagemaker, qualtrics, google-forms, "
        "csv, tsv, json, jsonl, parquet, xlsx or npy.",
    ),
    click.option("--header", flag_value=True, default=None, help="The first row is a header."),
    click.option("--no-header", is_flag=True, help="No header row; columns are numbered from 0."),
    make_repeatable("--sheet", "PATTERN", "The sheet of a workbook that has several."),
    click.option("--encoding", metavar="NAME", help="If not UTF-8 or UTF-16; usually cp1252."),
    click.option("--threads", type=click.IntRange(1), help="Thread count.  [default: all cores]"),
    click.option("-q", "--quiet", is_flag=True, help="Print no summary and no progress."),
)
reading = combine_options(
    item,
    click.option("--no-item", is_flag=True, help="Use the row index as the item id."),
    make_repeatable("--keep", "COLUMN", "A column to copy to the output, such as the text."),
    make_repeatable("--worker-columns", "PATTERN", "One column per worker, such as 'rater*'."),
    make_repeatable("--item-columns", "PATTERN", "One column per item, such as 'Q*'."),
    make_repeatable("--class-columns", "PATTERN", "One column per class: one-hot or counts."),
    gold,
    click.option("--gold-column", metavar="COLUMN", help="The column of known labels."),
    make_repeatable("--classes", "LABEL", "The valid labels, in order; others are dropped."),
    click.option(
        "--scale",
        metavar="[nominal|ordinal|interval]",
        multiple=True,
        callback=_parse_scales,
        help="Whether the labels are classes, ordered grades or measurements. For some of several "
        "questions, repeat it as QUESTION=SCALE.",
    ),
    click.option("--tick-separator", metavar="TEXT", help="Splits a cell into selected options."),
    click.option(
        "--repeats",
        type=click.Choice(["merge", "first", "last", "keep"]),
        help="How to count a worker's repeated votes on an item.  [default: merge]",
    ),
    click.option("--positive", metavar="LABEL", help="Which of two classes is the positive one."),
    combine_options(abstain, fold_labels, no_worker, file_reading),
)
fitting = combine_options(
    click.option("-m", "--method", metavar="NAME", help=f"{METHOD_HELP}  [default: auto]"),
    click.option("--prior", "model_path", metavar="MODEL", help="Start from a saved model."),
    click.option("--item-proba", metavar="FILE", help="A classifier's probabilities by item."),
    click.option("--confidence", metavar="COLUMN", help="Each vote's stated probability."),
    no_gold,
    reading,
)


def parse_method(text: str) -> Method:
    """Build the method for a specification such as "bsp:delta=3,item_prior=(1,2)"."""
    name, _, arguments = text.partition(":")
    parameters = {}
    for argument in filter(None, re.split(r",\s*(?=[\w-]+\s*=)", arguments)):
        key, separator, value = argument.partition("=")
        if not separator:
            raise ValueError(f"expected a method parameter as NAME=VALUE, not {argument!r}")
        parameters[key.strip().replace("-", "_")] = _parse_value(value.strip())
    return methods.create_method(name, **parameters)


def _parse_value(text: str) -> object:
    try:
        return ast.literal_eval(text.title() if text in ("true", "false") else text)
    except ValueError, SyntaxError:
        return text
