"""Advice as its reader would type it: as arguments in Python, or as options of the command."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from noisefit.checks.advice import Advice

_IN_COMMAND = ContextVar("in_command", default=False)


@contextmanager
def command_spelling() -> Iterator[None]:
    """Within this, pages, reports and dicts give their advice as the command's options."""
    token = _IN_COMMAND.set(True)
    try:
        yield
    finally:
        _IN_COMMAND.reset(token)


def spelt(advice: Advice) -> str:
    """Return the advice as sentences."""
    return "".join(
        piece if isinstance(piece, str) else piece.words or spelt_options(piece.options)
        for piece in advice.pieces
    )


def spelt_options(options: Mapping[str, Any]) -> str:
    """Return arguments of `fit` as the reader would type them."""
    spell = _as_option if _IN_COMMAND.get() else _as_argument
    stated = [
        spell(name, value) for name, value in options.items() if name != "formula" and value is not None
    ]
    text = (" " if _IN_COMMAND.get() else ", ").join(stated)
    if "formula" in options:
        formula = shlex.quote(options["formula"]) if _IN_COMMAND.get() else repr(options["formula"])
        text = f"the formula {formula} with {text}" if text else f"the formula {formula}"
    dropped = [option_name(name) for name, value in options.items() if value is None]
    return f"{text} without {' and '.join(dropped)}" if dropped else text


def option_name(name: str) -> str:
    """Return the bare name of an argument as the reader would type it."""
    return f"--{name}" if _IN_COMMAND.get() else f"{name}="


def _as_argument(name: str, value: Any) -> str:
    return f"nf.read(path, missing={value!r})" if name == "missing" else f"{name}={value!r}"


def _as_option(name: str, value: Any) -> str:
    if name == "censor":
        pairs = list(zip(("censor-below", "censor-above"), value, strict=True))
    else:
        pairs = [(name, each) for each in (value if isinstance(value, list) else [value])]
    return " ".join(f"--{option} {shlex.quote(str(each))}" for option, each in pairs if each is not None)
