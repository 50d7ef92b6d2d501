"""Which groups a fitted dependence has seen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from noisefit.design.grouping import Grouping
from noisefit.design.model import Model
from noisefit.model.dependence import Dependence
from noisefit.numerics import Flags
from noisefit.solvers.dependent.absorbed.effects import UNDETERMINED, AbsorbedEffects
from noisefit.solvers.dependent.autoregression.dependence import Autoregression
from noisefit.solvers.dependent.random_effects.fitted import RandomEffects
from noisefit.sources.base import Column, Role, text_role


def groupings_of(dependence: Dependence) -> Sequence[Grouping]:
    """Return the levels of its groups or series."""
    if isinstance(dependence, AbsorbedEffects):
        return dependence.factors.groupings
    if isinstance(dependence, RandomEffects):
        return [columns.grouping for columns in dependence.parameters.groupings]
    return [dependence.grouping] if isinstance(dependence, Autoregression) and dependence.grouping else []


def reading_every_group(model: Model, dependence: Dependence) -> Model:
    """Return the model such that later data keeps a group that is called NA, or the like, as a label."""
    roles = dict(model.roles)
    for grouping in groupings_of(dependence):
        if any(roles.get(name) is Role.TEXT for name in grouping.names):
            for name, labels in zip(grouping.names, grouping.column_labels(), strict=True):
                if roles.get(name) is Role.TEXT:
                    roles[name] = text_role(labels)
    return model if roles == model.roles else Model(model.spec, roles, model.learnt, model.headers)


def unknown_groups(dependence: Dependence, columns: Mapping[str, Column]) -> Iterator[tuple[str, Flags]]:
    """Yield each grouping's name with the rows of a new group, and then the rows of unconnected levels."""
    named = [each for each in groupings_of(dependence) if all(name in columns for name in each.names)]
    codes = [grouping.codes(columns) for grouping in named]
    for grouping, own in zip(named, codes, strict=True):
        yield grouping.name, own < 0
    if isinstance(dependence, AbsorbedEffects) and dependence.equations.free_change is not None:
        firsts = np.cumsum([0, *dependence.factors.sizes[:-1]])
        change = dependence.equations.free_change[np.maximum(codes, 0) + firsts[:, None]].sum(axis=0)
        yield ":".join(dependence.listed), np.abs(change) > UNDETERMINED
