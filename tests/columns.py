"""What a source holds, as plain lists."""

from noisefit.sources import open_source
from noisefit.sources.base import Factor, Role


def cells_of(column):
    if isinstance(column, Factor):
        return [None if code < 0 else column.levels[code] for code in column.codes.tolist()]
    return [None if value != value else value for value in column.tolist()]


def values_of(data, roles=None):
    source = open_source(data)
    roles = roles or dict.fromkeys(source.names, Role.EITHER)
    values, kinds, start = {name: [] for name in roles}, {}, 0
    for chunk in source.select(roles).chunks():
        assert chunk.start == start
        start += chunk.size
        for name, column in chunk.columns.items():
            assert len(column) == chunk.size
            assert kinds.setdefault(name, isinstance(column, Factor)) == isinstance(column, Factor)
            values[name] += cells_of(column)
    return values
