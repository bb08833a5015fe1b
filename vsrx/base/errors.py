"""The errors that vsrx raises on purpose. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class VsrxError(Exception):
    """Base of every deliberate error; `status` is the command's exit status."""

    status = 1


class InputError(VsrxError):
    """A recipe, file, run folder or plugin that cannot be used as given."""

    status = 2


class TrainingError(VsrxError):
    """Training could not go on. The last good checkpoint is kept."""


class InterruptError(VsrxError):
    """A signal stopped training, after a checkpoint was saved."""

    status = 130


def nearest(name: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest valid one, then all of them."""
    choices = sorted(choices)
    if not choices:
        return "There are none to choose from."
    closest = get_close_matches(str(name), choices, n=1, cutoff=0)[0]
    return f"Did you mean {closest!r}? Choices: {', '.join(choices)}."


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the ways that a file fails to read into one message."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in one encoding. Save it as CSV UTF-8, or as a workbook.") from None
    except InputError:
        raise
    except Exception as error:  # each parser has kinds of its own
        raise InputError(f"{path} cannot be read: {str(error).strip()}") from None
