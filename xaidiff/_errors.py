"""The one exception that callers need to know."""


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause."""


InputError.__module__ = "xaidiff"


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits in one of our messages."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]  # a traceback first
