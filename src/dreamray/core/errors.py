"""The two ways a command fails. Each message is one line that names the cause."""

import importlib.util
from collections.abc import Iterable
from difflib import get_close_matches

INTERRUPTED = "interrupted; `train` and `sweep` resume when run again"
INTERRUPTED_CODE = 130


class InputError(ValueError):
    """Something the user gave is wrong (exit code 2). The message also names the fix."""


class RunError(RuntimeError):
    """A run cannot go on (exit code 1). Its last checkpoint and chosen agent are intact."""


class EnvError(RunError):
    """The env's own code failed, as often as `env.retries` allows, so nothing may drive it again unasked."""


def describe(error: BaseException) -> str:
    """Another library's error, on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


def require_format(place: object, found: object, known: int = 1) -> None:
    if found not in range(1, known + 1):
        raise InputError(f"{place} has format {found!r:.20} and this dreamray reads up to {known}; upgrade dreamray")


def require_extra(extra: str, needed_by: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f"{needed_by} needs the {extra} extra; run `pip install 'dreamray[{extra}]'`")


def did_you_mean(word: str, choices: Iterable[str], otherwise: str) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"did you mean {by_lower_case[close[0]]}?" if close else otherwise
