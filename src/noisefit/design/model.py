"""A spec with what it learnt from its data: all that is needed to encode new rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from noisefit.design.arguments import make_spec
from noisefit.design.blocks import Layout
from noisefit.design.screen import MATRIX
from noisefit.design.spec import MEAN_SCALES, Spec
from noisefit.design.support import Support
from noisefit.errors import DataError, FormulaError, listed, quoted
from noisefit.formula.coding import Coding
from noisefit.formula.evaluate import Learnt
from noisefit.formula.factors import omitted_place
from noisefit.formula.functions import transform_of, width_of
from noisefit.formula.levels import Numbering, look_alikes
from noisefit.formula.misreadings import notes_on
from noisefit.formula.response import Response, read_response
from noisefit.formula.syntax import Node, constants_among
from noisefit.formula.terms import read_formula, term_label
from noisefit.sources.base import Level, Role


def variables_of(spec: Spec) -> list[Node]:
    return list(dict.fromkeys(variable for formula in spec.formulas for variable in formula.variables))


def transforms_of(spec: Spec) -> list[Node]:
    roots = [spec.response, *variables_of(spec), *spec.mean.offsets]
    return list(dict.fromkeys(node for root in roots for node in root.walk() if transform_of(node)))


class Model:
    """`roles` say how to read each column of later data. `headers` are the columns of a table given as X."""

    def __init__(
        self, spec: Spec, roles: Mapping[str, Role], learnt: Learnt, headers: tuple[str, ...] = ()
    ) -> None:
        self.spec = spec
        self.roles = roles
        self.learnt = learnt
        self.headers = headers
        self.response = spec.response
        self.offsets = spec.mean.offsets
        self.numberings = {key: Numbering(levels) for key, levels in learnt.levels.items()}
        self.factors = [variable for variable in variables_of(spec) if variable.key in learnt.levels]
        for formula in spec.formulas:
            for variable, text in formula.raised:
                if variable not in self.factors:
                    raise FormulaError(
                        f"In a formula {quoted(text)} crosses {variable.text} with itself, which adds "
                        f"nothing. For the power, write I({text})."
                    )
        self.mean = (
            Coding(spec.mean, self.numberings)
            if self.factors
            else _coding(spec.formula, spec.dot, spec.constants)
        )
        self.log_scale = None if spec.log_scale is None else Coding(spec.log_scale, self.numberings)
        self.random = [Coding(term.effects, self.numberings) for term in spec.mean.random]
        if not spec.label_response and self.response.key in learnt.levels:
            self._require_two_labels()
        self.layout = Layout(
            names=tuple(self.mean.names),
            has_intercept=self.mean.intercept,
            scale_names=None if self.log_scale is None else tuple(self.log_scale.names),
            scale_has_intercept=self.log_scale is not None and self.log_scale.intercept,
            known_scale=spec.scale if isinstance(spec.scale, float) else None,
            weighted=spec.weights is not None,
            counted=spec.counts is not None,
            censored=spec.censored,
            support=spec.support,
            mean_scale=next((name for name in MEAN_SCALES if name == spec.scale), None),
        )
        self.notes = tuple(self._notes())

    def _require_two_labels(self) -> None:
        if len(self.classes) != 2:
            advice = "For more, use nf.fit_classifier" if len(self.classes) > 2 else "Add rows of the other"
            raise DataError(
                f"A binomial response has two labels, but {quoted(self.response.text)} has "
                f"{len(self.classes):,}: {listed(self.classes)}. {advice}."
            )

    def _notes(self) -> Iterator[str]:
        for coding in filter(None, (self.mean, self.log_scale)):
            for term, span in coding.spans.items():
                if not span:
                    yield (
                        f"{term_label(term)} has no coefficient: the used rows hold a single level of a "
                        "factor."
                    )
        for factor in self.factors:
            if variants := look_alikes(self.learnt.levels[factor.key]):
                yield f"The levels {listed(variants)} of {factor.label} look alike, and are fitted apart."
        for formula in self.spec.formulas:
            yield from notes_on(formula, self.factors)

    @property
    def classes(self) -> list[Level]:
        """The levels of a response that is a label."""
        return self.learnt.levels[self.response.key]

    @cached_property
    def success(self) -> int:
        """The place among `classes` of the label that a binomial response counts: not the baseline."""
        return 1 - omitted_place(self.response, self.numberings[self.response.key].labels)

    @cached_property
    def transformation(self) -> Response | None:
        """The response as a function of one column, if it is one."""
        return read_response(self.response, self.learnt)

    @cached_property
    def plain_columns(self) -> frozenset[str]:
        """The columns whose every value reaches x or y as it is, so that a NaN in them shows in the sums."""
        if self.spec.censored:
            return frozenset()
        alone = [self.response, *(term[0] for term in self.spec.mean.terms if len(term) == 1)]
        names = {node.value for node in alone if node.kind == "name" and node.key not in self.numberings}
        return frozenset({MATRIX, *names}.difference(self.spec.special_columns))

    def to_json(self) -> dict[str, Any]:
        return {
            **self.spec._asdict(),
            "columns": {name: role.value for name, role in self.roles.items()},
            "headers": self.headers,
            "levels": self.learnt.levels,
            "states": self.learnt.states,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Model:
        options = {
            name: saved[name]
            for name in ("formula", "scale", "weights", "counts", "censor", "trials", "event")
        }
        spec = make_spec(
            **options, labels=_texts(saved["labels"]), label_response=bool(saved["label_response"])
        )
        order, group = (
            None if saved[name] is None else _texts([saved[name]])[0] for name in ("order", "group")
        )
        spec = spec._replace(
            dot=_texts(saved["dot"]),
            packed=bool(saved["packed"]),
            weight_exponent=float(saved["weight_exponent"]),
            relative_counts=bool(saved["relative_counts"]),
            support=Support(saved["support"]),
            expressions=_texts(saved["expressions"]),
            correlation=int(saved["correlation"]),
            order=order,
            group=group,
            constants=constants_among(saved["columns"]),
            reml=bool(saved["reml"]),
        )
        learnt = Learnt()
        for key, levels in saved["levels"].items():
            if not levels or not all(isinstance(level, Level) for level in levels):
                raise ValueError(f"the levels of {key} are not labels")
            learnt.levels[key] = list(levels)
        for node in transforms_of(spec):
            size = getattr(transform_of(node), "state_size", 0)
            learnt.states[node.key] = np.array(saved["states"][node.key], dtype=float).reshape(size).tolist()
            transform = transform_of(node)
            assert transform is not None
            transform.apply(
                np.zeros(1), learnt.states[node.key]
            )  # A damaged state must fail here, not later.
        roles = {name: Role(saved["columns"][name]) for name in spec.roles()}
        return cls(spec, roles, learnt, _texts(saved["headers"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.spec, self.roles, self.learnt, self.headers)


def numeric_variables(model: Model) -> list[Node]:
    """A spline or a polynomial stands for its argument."""
    nodes = (node for node in variables_of(model.spec) if node not in model.factors)
    return list(dict.fromkeys(node.parts[0] if width_of(node) else node for node in nodes))


@lru_cache(maxsize=64)
def _coding(formula: str, dot: tuple[str, ...], constants: tuple[str, ...]) -> Coding:
    """Without factors the columns follow from the formula alone, and small fits are often made in loops."""
    return Coding(read_formula(formula, dot, constants), {})


def _texts(values: Any) -> tuple[str, ...]:
    if not all(isinstance(value, str) for value in values):
        raise TypeError("a column's name is not text")
    return tuple(values)
