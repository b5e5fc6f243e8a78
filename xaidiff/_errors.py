"""The one exception that callers need to know."""


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause."""


InputError.__module__ = "xaidiff"


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits in one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
