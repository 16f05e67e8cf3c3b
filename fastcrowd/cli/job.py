"""One invocation of a command: its input files, its reading options and its log."""

import inspect
import re
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import click

import fastcrowd as fc
from fastcrowd.cli.options import OutputPath, parse_method
from fastcrowd.cli.output import STANDARD_STREAM, check_outputs
from fastcrowd.cli.shell import Command, replace_keywords
lazy from fastcrowd._runtime.threads import limit_threads
lazy from fastcrowd.data.sources import to_votes
lazy from fastcrowd.io.normalize.labels import unify_label_types
lazy from fastcrowd.io.options import as_list

_INPUT_OPTIONS = "files", "gold", "model_path", "item_proba", "truth", "candidates"


class JobCommand(Command):
    """A command whose function takes a `Job`, which gets the options that it does not name."""

    def invoke(self, context: click.Context) -> None:
        assert self.callback
        flags, (_, *names) = dict(context.params), inspect.signature(self.callback).parameters
        arguments = {name: flags.pop(name) for name in names}
        job = Job(**flags)
        paths = context.params | {"output": arguments["output"] or STANDARD_STREAM}
        inputs = [path for name in _INPUT_OPTIONS for path in as_list(paths.get(name))]
        outputs = [
            (option.type.kind, path)
            for option in self.params
            if isinstance(option.type, OutputPath) and (path := paths[str(option.name)]) is not None
        ]
        check_outputs(inputs, outputs)
        self.callback(job, **arguments)


class Job:
    """`model_path` is the model of `--prior` or of `predict`, and `flags` are reading options."""

    def __init__(self, files: list[str], threads: int | None, quiet: bool, **flags: Any) -> None:
        self.files, self.threads, self.quiet = files, threads, quiet
        self.model_path, self.method = flags.pop("model_path", None), flags.pop("method", None)
        self.item_proba = flags.pop("item_proba", None)
        self.read_options = _to_read_options(flags)

    @cached_property
    def model(self) -> fc.Model | fc.Models | None:
        return None if self.model_path is None else fc.load(self.model_path)

    def read_votes(self) -> fc.Votes | Mapping[str, fc.Votes]:
        """Read the files. Without `--label`, the questions are those of the model."""
        questions = self.model.questions if self.model else None
        with limit_threads(self.threads):
            votes = to_votes(self.files, questions, **self.read_options)
        by_question = {None: votes} if isinstance(votes, fc.Votes) else votes
        for question, part in by_question.items():
            self.log(f"read {part!r}" if question is None else f"read {question!r}: {part!r}")
        self.log(f"  {part.source}")
        return votes

    def aggregate_votes(self) -> fc.Result | fc.Results:
        method = None if self.method is None else parse_method(self.method)
        return fc.aggregate(
            self.read_votes(),
            method,
            prior=self.model,
            item_proba=self.item_proba,
            confidence=self.read_options["confidence"],
            threads=self.threads,
            progress=sys.stderr.isatty() and not self.quiet,
        )

    def log_summary(self, result: fc.Result | fc.Results) -> None:
        if not self.quiet:
            self.log(replace_keywords(str(result.summary()), ["--scale"]))

    def log(self, message: str) -> None:
        if not self.quiet:
            click.echo(message, err=True)


def _to_read_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Convert flags to options of `read_votes`, such as `--no-item` to `item=False`."""
    options = {name: value for name, value in flags.items() if not name.startswith("no_")}
    if sum(bool(flags.get(name)) for name in ("no_gold", "gold", "gold_column")) > 1:
        raise click.UsageError("--gold, --gold-column and --no-gold are mutually exclusive")
    for name in ("item", "worker", "header", "gold"):
        if flags.get(f"no_{name}"):
            if options.get(name) is not None:
                raise click.UsageError(f"--{name} and --no-{name} are mutually exclusive")
            options[name] = False
    if options.get("classes") is not None:
        options["classes"] = _parse_classes(as_list(options["classes"]), options["label"])
    return options | {"exclude_workers": split_workers(options["exclude_workers"])}


def split_workers(names: str | list[str] | None) -> list[str] | None:
    """Split a single value at its commas, unless a space follows, as in "Lee, Ann"."""
    return re.split(r",(?=\S)", names) if isinstance(names, str) else names


def _parse_classes(
    texts: list[str], label: str | list[str] | None
) -> list[object] | dict[str, object]:
    """Return the classes, or with several questions a dict if each text is like QUESTION=a,b."""
    matches = [re.fullmatch("([^=,]+)=(.+,.+)", text) for text in texts]
    if (isinstance(label, list) or "*" in (label or "")) and all(matches):
        return {match[1]: _parse_classes([match[2]], None) for match in matches if match}
    if len(texts) == 1:  # A job needs two classes, so a single value is a comma-separated list.
        texts = [name.strip() for name in texts[0].split(",")]
    return list(unify_label_types(dict(enumerate(texts))).values())
