"""What to try about a finding, held as arguments of `fit` so that it can be run and spelt for any reader."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from noisefit.design.spec import Spec
from noisefit.formula.syntax import Node, spelt
from noisefit.formula.terms import Formula
from noisefit.model.family import Family


class Change(NamedTuple):
    """Arguments of `fit`, or `missing` for `read`, that replace the fit's own. None leaves one out."""

    options: Mapping[str, Any]
    words: str | None = None  # what a sentence says in place of the arguments
    remedy: bool = True  # it removes the finding, and does not just limit its harm


class Advice(NamedTuple):
    """A suggestion as the pieces of its sentences. The first remedy among them is the one to run."""

    pieces: tuple[str | Change, ...] = ()

    @property
    def remedy(self) -> Change | None:
        """The change to run, or None if it takes a person to follow the advice."""
        return next((piece for piece in self.pieces if isinstance(piece, Change) and piece.remedy), None)

    def options(self, spec: Spec) -> dict[str, Any]:
        """Return the arguments that make a fit of this spec follow the advice."""
        options = dict(self.remedy.options) if self.remedy else {}
        if options.get("cov", "hac") != "hac" and not spec.correlation:  # Nothing is left to read the series.
            options |= {name: None for name in ("order", "group") if getattr(spec, name) is not None}
        return options

    def followed_by(self, *pieces: str | Change) -> Advice:
        return Advice((*self.pieces, *pieces))


NO_ADVICE = Advice()


def advise(*pieces: str | Change) -> Advice:
    return Advice(pieces)


def change(**options: Any) -> Change:
    return Change(options)


FREE_SCALE = advise(Change({"scale": None}, "Leave out the known scale"), ", so that it is estimated.")
CURVE = advise("Try a curve or an interaction in the formula.")
NO_SHAPE = advise("Try a transformed response, or fit quantiles, which assume no shape.")
REFIT = advise("If the training rows pass the check, these differ from them: fit again with both.")


def smooth_noise(family: Family) -> dict[str, str]:
    """Return the noise to change to, if any: a loss with a corner takes no censoring or scale model."""
    return {} if family.pinball is None else {"noise": "logistic"}


def robust_errors(spec: Spec) -> Change | None:
    """Return the plainest sandwich that this model takes. With crossed random effects there is none."""
    if spec.mean.absorbed:
        return clustered_by(spec.mean.grouping_columns[0])
    if not spec.mean.random:
        return change(cov="HC1")
    shared = [
        name for name in spec.mean.grouping_columns if all(name in term.grouping for term in spec.mean.random)
    ]
    return clustered_by(shared[0]) if shared else None


def clustered_by(column: str) -> Change:
    return change(cov=f"cluster(`{column}`)" if "," in column else f"cluster({column})")


def random_intercept(spec: Spec, column: str) -> Change:
    term = f"(1 | {spelt(column)})"
    return Change({"formula": rewritten(spec, added=[term])}, f"adding {term} to the formula")


def logged_response(spec: Spec) -> Change:
    logged = f"log({spec.response.text})"
    return Change({"formula": rewritten(spec, response=logged)}, logged)


def term_texts(formula: Formula, replaced: Mapping[Node, str] | None = None) -> list[str]:
    """Return each term as a formula spells it, with other text in place of some variables."""
    replaced = replaced or {}
    return [":".join(replaced.get(node, node.text) for node in term) for term in formula.terms]


def rewritten(
    spec: Spec,
    replaced: Mapping[Node, str] | None = None,
    added: Iterable[str] = (),
    response: str | None = None,
) -> str:
    """Return the model's formula with variables replaced, terms added or another response."""
    mean = spec.mean
    terms = [*_with_intercept(mean, term_texts(mean, replaced)), *added]
    terms += [f"offset({node.text})" for node in mean.offsets]
    for term in mean.random:
        effects = " + ".join(_with_intercept(term.effects, term_texts(term.effects)))
        terms.append(f"({effects} | {_grouping(term.grouping)})")
    absorbed = f" | {' + '.join(map(_grouping, mean.absorbed))}" if mean.absorbed else ""
    return f"{response or spec.response.text} ~ {' + '.join(dict.fromkeys(terms))}{absorbed}"


def _with_intercept(formula: Formula, terms: list[str]) -> list[str]:
    return (terms or ["1"]) if formula.intercept else ["0", *terms]


def _grouping(columns: Iterable[str]) -> str:
    return ":".join(spelt(name) for name in columns)
