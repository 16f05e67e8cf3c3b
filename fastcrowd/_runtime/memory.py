"""Checks that an allocation fits in memory, before the system would kill the process."""

lazy import proclimits
lazy import psutil

_MAX_UNCHECKED_BYTES = 2**28


class TooLargeError(MemoryError, ValueError):
    """An operation needs more memory than is available."""


def get_available_bytes() -> int:
    """Return the memory that this process can still allocate, within any container limit."""
    available_bytes, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    return min(available_bytes, budget.available) if budget else available_bytes


def require_bytes(n_bytes: float, operation: str) -> None:
    if n_bytes > _MAX_UNCHECKED_BYTES and n_bytes > (available_bytes := get_available_bytes()):
        raise TooLargeError(
            f"{operation} requires about {n_bytes / 1e9:,.1f} GB of memory, and "
            f"{available_bytes / 1e9:,.1f} GB is free; use a larger machine, or pass a Dask frame "
            "to distribute the job"
        )
