"""Formatting of counts and user-supplied values for display."""


def format_count(count: object, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def truncate_value(value: object, max_length: int = 40) -> str:
    """Truncate the middle of an id or label to `max_length`, and escape control characters."""
    text = str(value)
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
