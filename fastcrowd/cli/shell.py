"""Unix conventions: one-line messages that name flags, exit codes, closed pipes and signals."""

import os
import re
import signal
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import NoReturn

import click

_VALUE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?"""
_LIST = rf"\[(?:{_VALUE})(?:, (?:{_VALUE}))*\]"
# The first alternative matches quoted text, so that a user's id or label is never rewritten.
_KEYWORD_ARGUMENT = re.compile(
    rf"(?<!\w)'(?:[^'\\]|\\.)*'(?!\w)|(?<![\w'\"-])([a-z_]+)=(True|False|{_LIST}|{_VALUE})?"
    r"(, (?=[a-z_]+=\S))?"
)


class Command(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """Reject a repeated single-value option, of which click silently keeps the last value."""
        *_, options = self.make_parser(context).parse_args(list(arguments))
        for option in options:
            is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if is_single and options.count(option) > 1:
                raise click.UsageError(f"{option.opts[-1]} takes one value; pass it once", context)
        return super().parse_args(context, arguments)


class CommandGroup(click.Group):
    def invoke(self, context: click.Context) -> None:
        def show_warning(message: Warning | str, *_: object, **__: object) -> None:
            click.echo(f"warning: {self.format_message(str(message))}", err=True)

        try:
            with warnings.catch_warnings(), _raise_on_sigterm():
                warnings.showwarning = show_warning
                super().invoke(context)
        except KeyboardInterrupt as interrupt:
            _exit_with_signal("SIGTERM" if "SIGTERM" in interrupt.args else "SIGINT")
        except BrokenPipeError:
            _exit_with_signal("SIGPIPE")
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            click.echo(f"error: {self.format_message(_format_error(error))}", err=True)
            context.exit(1)

    def format_message(self, message: str) -> str:
        options = [option for command in self.commands.values() for option in command.params]
        flags = {flag for option in options for flag in option.opts + option.secondary_opts}
        return replace_keywords(message, flags)


def replace_keywords(message: str, flags: Collection[str]) -> str:
    """Rewrite each keyword argument in `message` as its flag, if that is one of `flags`.

    >>> replace_keywords("pass item=['a', 'b'], header=False", ["--item", "--no-header"])
    "pass --item 'a' --item 'b' --no-header"
    """

    def replace_match(match: re.Match[str]) -> str:
        name, value, separator = match.groups("")
        flag = ("--no-" if value == "False" else "--") + name.replace("_", "-")
        if flag not in flags:
            return match[0]
        if not value:
            return flag + separator
        arguments = [f"{flag} {_quote_for_shell(text)}" for text in re.findall(_VALUE, value)]
        return " ".join(arguments or [flag]) + separator[1:]

    return _KEYWORD_ARGUMENT.sub(replace_match, re.sub(r"\n(?!  )", " ", message))


def _quote_for_shell(literal: str) -> str:
    return f"${literal}" if literal.startswith("'") and "\\" in literal else literal


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else repr(error))


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that unwinding removes incomplete output files."""

    def handle_signal(*_: object) -> None:
        raise KeyboardInterrupt("SIGTERM")

    if current_thread() is not main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _exit_with_signal(name: str) -> NoReturn:
    """Terminate by the signal itself: a shell aborts its loop or script only in that case."""
    if os.name == "posix":
        signal.signal(signal.Signals[name], signal.SIG_DFL)
        signal.raise_signal(signal.Signals[name])
    sys.exit(130)
