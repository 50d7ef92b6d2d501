"""The library's error messages, with their advice as a user of the command would type it."""

from __future__ import annotations

import re
import shlex

_OPTIONS = "noise|scale|weights|counts|trials|event|cov|correlation|order|group|by|center|kind|level"
_OTHERS = {
    "population=True": "--population",
    "original_scale=True": "--original-scale",
    "observed=True": "--observed",
    "reml=False": "--ml",
    "nf.fit_classifier": "noisefit classify",
    "nf.fit_groups": "--by",
    "nf.compare": "noisefit compare",
    "nf.cross_validate": "noisefit validate",
    "nf.fit": "noisefit fit",
}
_QUOTED = r"""'[^']*'|"[^"]*\""""
# Quoted text is matched first and left alone, since it is the user's own. An apostrophe opens no quote.
_ADVICE = re.compile(
    rf"(?<!\w)(?:{_QUOTED}|(?P<option>{_OPTIONS})=(?P<value>{_QUOTED}|[0-9.]*[0-9]|(?=[\s,.;]|$))"
    rf"|(?P<other>{'|'.join(map(re.escape, _OTHERS))})\b)"
)


def in_command_spelling(message: str) -> str:
    """Return the message with arguments such as noise='binomial' as options such as --noise binomial."""
    return _ADVICE.sub(_respelt, message)


def _respelt(match: re.Match[str]) -> str:
    option, value = match["option"], match["value"]
    if option is None:
        return _OTHERS.get(match["other"], match[0])
    if not value:
        return f"--{option}"
    is_quoted = value.startswith(("'", '"'))
    return f"--{option} {shlex.quote(value[1:-1]) if is_quoted else value}"
