"""Everything public has a docstring, and the examples in docstrings run."""

import doctest
import importlib
import inspect
from functools import cached_property
from pathlib import Path

import pytest

import noisefit as nf
import noisefit.diagnostics
import noisefit.sklearn

SOURCE = Path(nf.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_in_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert result.attempted and not result.failed


def undocumented(name, thing):
    if not inspect.getdoc(thing):
        yield name
    for member in dir(thing) if inspect.isclass(thing) else ():
        owner = next((kind for kind in thing.__mro__ if member in vars(kind)), None)
        if member.startswith("_") or owner is None or not owner.__module__.startswith("noisefit"):
            continue
        value = getattr(thing, member)
        if (inspect.isroutine(value) or isinstance(value, property | cached_property)) and not any(
            getattr(vars(kind).get(member), "__doc__", None) for kind in thing.__mro__
        ):
            yield f"{owner.__name__}.{member}"


def test_everything_public_has_a_docstring():
    public = {
        name: getattr(module, name) for module in (nf, nf.sklearn, nf.diagnostics) for name in module.__all__
    }
    assert sorted({each for name, thing in public.items() for each in undocumented(name, thing)}) == []
