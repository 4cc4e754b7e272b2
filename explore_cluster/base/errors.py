"""The errors that users see. A message says what was wrong, where, and what to do."""


class ExploreClusterError(Exception):
    """A run or a check failed."""

    exit_status = 1


class InputError(ExploreClusterError):
    """A file, option or address is wrong. Nothing was changed."""

    exit_status = 2


class DamagedRunError(ExploreClusterError):
    """A file in a run directory is not what the run wrote."""


def describe(error: BaseException) -> str:
    """An exception from user code as one short line: its type, then its message."""
    return f"{type(error).__name__}: {short_message(error)}".removesuffix(": ")


def short_message(error: BaseException) -> str:
    """An exception's message with its whitespace folded, in at most 240 characters."""
    try:
        text = str(error)
    except Exception:
        text = "(the exception's __str__ failed)"
    return encodable(" ".join(text.split()))[:240]


def encodable(text: str) -> str:
    """The text with lone surrogates spelt out, so that it can be stored as UTF-8."""
    return text.encode(errors="backslashreplace").decode()
