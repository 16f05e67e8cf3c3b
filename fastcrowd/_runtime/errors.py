"""Warnings, and validation of parameters."""

import os
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from types import ModuleType

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_message_prefix = ContextVar("message_prefix", default="")


class VotesWarning(UserWarning):
    """Some input was dropped, or does not suit the chosen method.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("error", VotesWarning)  # doctest: +SKIP
    """


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged. Its result is still returned.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("ignore", ConvergenceWarning)  # doctest: +SKIP
    """


def warn(message: str, category: type[Warning] = VotesWarning) -> None:
    """Issue a warning that is attributed to the first stack frame outside this package."""
    warnings.warn(_message_prefix.get() + message, category, skip_file_prefixes=(_PACKAGE_PREFIX,))


@contextmanager
def prefix_messages(prefix: str) -> Iterator[None]:
    """Prepend `prefix` to the message of each warning and `ValueError` from the block."""
    try:
        with _message_prefix.set(f"{prefix}: "):
            yield
    except ValueError as error:
        error.args = (f"{prefix}: {error}",)  # The exception keeps its subclass.
        raise


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an ImportError that names its `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature requires {module}, which the '{extra}' extra installs: "
            f'run pip install ".[{extra}]" in a clone of fastcrowd'
        ) from error


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_flag(name: str, value: object) -> None:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")


def check_number(
    name: str, value: object, minimum: float, maximum: float = sys.float_info.max
) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not minimum <= float(value) <= maximum:
        upper_bound = "finite" if maximum == sys.float_info.max else f"at most {maximum:g}"
        raise ValueError(f"{name} must be at least {minimum:g} and {upper_bound}, not {value}")


def format_values(values: Collection[object], max_count: int = 5) -> str:
    """Format the first `max_count` values for a message."""
    text = ", ".join(repr(value)[:60] for value in islice(values, max_count))
    return text + (", ..." if len(values) > max_count else "")
