"""The data files of Stata, SPSS and SAS, which pyreadstat reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.errors import DataError
from noisefit.sources.engine import require_engine
from noisefit.sources.files.formats import DAMAGED, ColumnRequest, OpenFile, ReadOptions, Span, check_width
from noisefit.sources.files.storage import StoredBytes
from noisefit.sources.raw import RawTable, ValueLabels, level_text
from noisefit.sources.stream import BLOCK_CELLS

if TYPE_CHECKING:
    import polars as pl


class StatisticalFile(OpenFile):
    """A column is a factor if each of its values has a label. The file's missing codes are missing."""

    def __init__(self, reader: str, stored: StoredBytes, options: ReadOptions) -> None:
        """`reader` names pyreadstat's function for the format."""
        super().__init__(stored, options)
        self._reader, self._encoding = reader, options.encoding
        described = self._read(metadataonly=True)[1]
        self.header = described.column_names
        check_width(len(self.header), stored.name)
        self.expected_rows = described.number_rows
        self.small = (self.expected_rows or 0) * (len(self.header) + 1) <= BLOCK_CELLS
        self.costly = True
        types = described.readstat_variable_types
        self._float32 = {name for name in self.header if types[name] == "float"}
        self._labels = {
            name: _distinct_labels(labels)
            for name, labels in described.variable_value_labels.items()
            if types[name] != "string"
        }
        self._is_labelled: dict[str, bool] = {}

    def _read(self, **arguments: Any) -> tuple[pl.DataFrame, Any]:
        try:
            import pyreadstat
        except ImportError:
            raise DataError(
                f"{self.stored.name} is a Stata, SPSS or SAS file, which needs the readstat extra. "
                "Run: pip install pyreadstat"
            ) from None
        require_engine()
        try:
            frame, described = getattr(pyreadstat, self._reader)(
                self.stored.unpacked_path() or self.stored.mapped(),
                encoding=self._encoding,
                output_format="polars",
                **arguments,
            )
        except Exception as error:  # Not every release of pyreadstat exports its error classes.
            advice = "Name its encoding with encoding= to nf.read." if "encod" in str(error) else DAMAGED
            raise DataError(f"Cannot read {self.stored.name}: {str(error)!r}. {advice}") from error
        return frame, described

    def _frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        rows = BLOCK_CELLS // (len(names) + 1)
        for begin in count(0, rows):
            frame = self._read(usecols=list(names), row_offset=begin, row_limit=rows)[0]
            if frame.height or not begin:
                yield frame
            if frame.height < rows:
                return

    def _labelled(self, names: Sequence[str]) -> list[str]:
        """Return the columns in which every value has a label. An age with a label for 99 stays a number."""
        unsure = [name for name in names if name in self._labels and name not in self._is_labelled]
        if unsure:
            self._is_labelled.update(self._have_labels_throughout(unsure))
        return [name for name in names if self._is_labelled.get(name)]

    def _have_labels_throughout(self, names: Sequence[str]) -> dict[str, bool]:
        verdicts = dict.fromkeys(names, True)
        for frame in self._frames(names):
            for name in names:
                values = frame[name].drop_nulls().unique().to_list()
                verdicts[name] &= all(value in self._labels[name] or self._is_code(value) for value in values)
        return verdicts

    def _is_code(self, value: object) -> bool:
        return value in self.spelling.missing_numbers

    def jobs(self, request: ColumnRequest, span: Span = None) -> Iterator[Callable[[], RawTable]]:
        self.positions(request)
        labelled = self._labelled(request.names)
        for frame in self._frames(self.header if request.whole_rows else request.names or self.header[:1]):
            yield partial(self._table, frame, request, labelled)

    def _table(self, frame: pl.DataFrame, request: ColumnRequest, labelled: Sequence[str]) -> RawTable:
        import polars as pl

        columns = {}
        for position, name in enumerate(self.header):
            values = frame.get_column(name, default=None)
            if values is None:
                continue
            if values.dtype == pl.String:
                values = values.replace("", None)  # These formats have no other missing text.
            elif name in self._float32 and values.dtype == pl.Float64:
                values = values.cast(pl.Float32)
            columns[str(position)] = values
        table = self.table(pl.DataFrame(columns), request)
        factors = {name: self._factor(frame[name], self._labels[name]) for name in labelled}
        return replace(table, columns={**table.columns, **factors})

    def _factor(self, values: pl.Series, labels: Mapping[float, str]) -> ValueLabels:
        numbers = [number for number in labels if not self._is_code(number)]
        stored = values.cast(float).to_numpy()
        codes = np.where(np.isin(stored, numbers), np.searchsorted(numbers, stored), -1)
        return ValueLabels(codes, [labels[number] for number in numbers], declared=True, numbers=numbers)


def _distinct_labels(labels: Mapping[Any, str]) -> dict[float, str]:
    """Return the labels of numbers, in rising order.

    A label that several numbers share gets the number added.
    """
    uses = Counter(labels.values())
    numbers = sorted(number for number in labels if not isinstance(number, str) and number == number)
    return {
        number: labels[number] if uses[labels[number]] == 1 else f"{labels[number]} ({level_text(number)})"
        for number in numbers
    }
