"""The ways in which people write numbers, dates and booleans. Each style parses trimmed text to floats."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from noisefit.sources.days import MICROSECONDS_A_DAY, SECONDS_A_DAY, YEAR

if TYPE_CHECKING:
    import polars as pl

MISSING = ("NA", "N/A", "#N/A", "#NA", "<NA>", "n/a", "na", "NaN", "nan", "NAN", "NaT", "NULL", "null", "\\N")
_SPACERS = " '\u2019\u00a0\u202f\u2009"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MONTH_ENDING = r"(?i)\b([a-z]{3})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)\b"
_ORNAMENT = r"[^\w\n<>]*"
_YEAR_AND_MONTH = rf"{YEAR}(?:[-/]\d\d|年\d\d?月)|(?:\d\d[-/]|{_MONTH}[-/., ]+){YEAR}"
PLACEHOLDER = r"[-.?_*/\\#:,;!\u2010-\u2015\u2212\u2026]+"
_ROUGH_VALUE = (
    rf"(?i)\n{_ORNAMENT}(?:"
    rf"\d[\d.,_{_SPACERS}]*(?:e[+-]?\d+)?[^\w\n+]*\n"  # a number
    r"|\d+(?::\d\d| days?,? \+?\d)"  # a time
    rf"|\d+(?:[-/.年 ]+\d+[-/.月 ]+\d|[a-z]*[-/. ]+{_MONTH})|{_MONTH}[-/. ]+\d"  # a date
    rf"|(?:{_YEAR_AND_MONTH}){_ORNAMENT}\n"
    rf"|(?:true|false|inf|infinity){_ORNAMENT}\n)"
)
_CLOCK = (
    r"(?i)^(?<date>.*?)(?:(?:^|[T\s,]+)(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:\.\d+)?))?\s*(?<half>[AP]M)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)
_DURATION = (
    r"^(?:(?<days>-?\d+) days?,? \+?)?(?<sign>-)?"
    r"(?<hours>\d+):(?<minutes>[0-5]\d):(?<seconds>[0-5]\d(?:\.\d+)?)$"
)
_ISO_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_PLAIN_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf)", re.IGNORECASE)


def may_be_values(cells: Iterable[str]) -> bool:
    """Return False only if no cell is a number, date or boolean. Plain labels thus never need polars."""
    return re.search(_ROUGH_VALUE, "\n".join(["", *cells, ""])) is not None


def plain_number(cell: str) -> float | None:
    """Return the value of a cell that is a number as Python writes it, or else None."""
    return float(cell) if _PLAIN_NUMBER.fullmatch(cell) else None


@dataclass(frozen=True)
class NumberStyle:
    """Numbers with this decimal mark."""

    decimal: str
    thousands: str | None = None  # None: the other mark, a space or an apostrophe

    def pattern(self) -> str:
        """Return the pattern of an unsigned number, in syntax that Python and polars share."""
        point, group = re.escape(self.decimal), self._group()
        grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
        return rf"(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"

    def _group(self) -> str:
        if self.thousands is None or self.thousands in _SPACERS:
            other = "," if self.decimal == "." else "."
            return f"[{_SPACERS}{other if self.thousands is None else ''}]"
        return f"[{self.thousands}]"

    def parse(self, cells: pl.Series) -> pl.Series:
        import polars as pl

        plain = cells
        if self.decimal != ".":
            plain = cells.str.replace(".", "?", literal=True).str.replace(self.decimal, ".", literal=True)
        numbers = plain.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
        rest = (numbers.is_null() & cells.is_not_null()).arg_true()
        return numbers.scatter(rest, self._parse_formatted(cells.gather(rest)))

    def _parse_formatted(self, cells: pl.Series) -> pl.Series:
        """Parse numbers with thousands separators, a currency or percent sign, or accountants' brackets."""
        import polars as pl

        text = pl.first().str.replace("\u2212", "-", literal=True).str.replace(r"\s*\p{Sc}\s*", "")
        text = text.str.replace(r"^\((.*)\)$", "-$1")
        digits = text.str.replace_all(rf"{self._group()}|\s*%", "")
        digits = digits.str.replace(self.decimal, ".", literal=True)
        divisor = pl.when(text.str.ends_with("%")).then(100).otherwise(1)
        number = digits.cast(pl.Float64, strict=False) / divisor
        valid = text.str.contains(rf"^[+-]?{self.pattern()}(?:\s*%)?$")
        return cells.to_frame().select(pl.when(valid).then(number)).to_series()


@dataclass(frozen=True)
class CodeStyle:
    """Numbers used as labels. One that a float would not keep apart, as 007 from 7, is not a number."""

    decimal: str

    def parse(self, cells: pl.Series) -> pl.Series:
        lossy = cells.str.contains(r"^[+-]?(?:0\d|\d{16,}$|\d+[eE]\d)").fill_null(False)
        return NumberStyle(self.decimal).parse(cells).set(lossy, None)


@dataclass(frozen=True)
class DateStyle:
    """Days since 1970 in UTC. The order matters only to dates such as 01/02/03."""

    order: str  # "dmy", "mdy" or "ymd"
    wall_clock: bool = False  # a time's offset from UTC is ignored

    def parse(self, cells: pl.Series) -> pl.Series:
        import polars as pl

        if cells.str.contains(r"^\d{4}-").all():
            for form in _ISO_FORMATS:
                if not cells.head(8).str.to_datetime(form, strict=False).is_null().all():
                    moments = cells.str.to_datetime(form, time_unit="us", strict=False, cache=False)
                    if moments.null_count() == cells.null_count():
                        return pl.Series(
                            moments.to_physical().to_numpy() / MICROSECONDS_A_DAY, nan_to_null=True
                        )
        distinct = cells.drop_nulls().unique()
        parts = distinct.str.extract_groups(_CLOCK).struct.unnest()
        microseconds = parts.select(
            self._day(pl.col("date")) * MICROSECONDS_A_DAY + _clock(self.wall_clock) * 1e6
        ).to_series()
        days = pl.Series(microseconds.to_numpy() / MICROSECONDS_A_DAY, nan_to_null=True)
        return cells.replace_strict(distinct, days, default=None, return_dtype=pl.Float64)

    def _day(self, typed: pl.Expr) -> pl.Expr:
        import polars as pl

        text = typed.str.replace(r"(?i)(\d)(?:st|nd|rd|th)\b|日$", "$1")
        text = text.str.replace(_MONTH_ENDING, "$1")
        text = text.str.replace_all(r"[-/.,\s年月]+", "-")
        forms = {r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d"}
        for year, digits in (("%Y", r"\d{4}"), ("%y", r"\d\d")):
            forms[rf"\d\d?-{_MONTH}-{digits}"] = f"%d-%b-{year}"
            forms[rf"{_MONTH}-\d\d?-{digits}"] = f"%b-%d-{year}"
            if self.order != "ymd":
                forms[rf"\d\d?-\d\d?-{digits}"] = f"%{self.order[0]}-%{self.order[1]}-{year}"
        dates = [
            pl.when(text.str.contains(f"(?i)^{shape}$")).then(text).str.to_date(form, strict=False)
            for shape, form in forms.items()
        ]
        month = pl.when(typed.str.contains(f"(?i)^(?:{_YEAR_AND_MONTH})$")).then(text.str.strip_chars("-"))
        dates += [
            (month + "-1").str.to_date(f"{form}-%d", strict=False) for form in ("%Y-%m", "%m-%Y", "%b-%Y")
        ]
        if self.order == "ymd":  # with slashes the year comes last, unless the first part can be no day
            shape = r"^(?:\d\d-\d\d-|(?:3[2-9]|[4-9]\d)/\d\d/)\d\d$"
            short = pl.when(typed.str.contains(shape)).then(text)
            dates.append(short.str.to_date("%y-%m-%d", strict=False))
        return pl.coalesce(dates).to_physical()


@dataclass(frozen=True)
class TimeStyle:
    """Durations in days. A time without a date is the duration since midnight."""

    def parse(self, cells: pl.Series) -> pl.Series:
        import polars as pl

        if not cells.str.contains(r"^-?\d+(?::| day)").any():
            return cells.clear(len(cells)).cast(float)
        clock = cells.str.extract_groups(_CLOCK).struct.unnest()
        since_midnight = clock.select(pl.when(pl.col("date") == "").then(_clock())).to_series()
        parts = cells.str.extract_groups(_DURATION).struct.unnest()
        days, hours, minutes, seconds = (
            pl.col(name).cast(pl.Float64, strict=False) for name in ("days", "hours", "minutes", "seconds")
        )
        sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
        elapsed = parts.select(
            days.fill_null(0) * SECONDS_A_DAY + sign * ((hours * 60 + minutes) * 60 + seconds)
        )
        return pl.Series(
            since_midnight.fill_null(elapsed.to_series()).to_numpy() / SECONDS_A_DAY, nan_to_null=True
        )


def _clock(wall_clock: bool = False) -> pl.Expr:
    """Return the seconds since midnight, in UTC unless `wall_clock`, from the groups of _CLOCK."""
    import polars as pl

    def part(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(part("hour") % 12 + 12 * (half == "PM"))
    sign = 0 if wall_clock else pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    zone = (part("zone_hour") * 60 + part("zone_minute")) * sign
    return (hour * 60 + part("minute") - zone) * 60 + part("second")


@dataclass(frozen=True)
class FlagStyle:
    """True and false in any letter case, as 1 and 0."""

    def parse(self, cells: pl.Series) -> pl.Series:
        return cells.str.to_lowercase().replace_strict({"false": 0.0, "true": 1.0}, default=None)


Style: TypeAlias = NumberStyle | CodeStyle | DateStyle | TimeStyle | FlagStyle


@dataclass(frozen=True)
class Spelling:
    """What is known of how a source writes its values."""

    typed: bool = False  # every cell is text, as in a CSV file, so text says nothing about a column's kind
    decimal: str | None = None  # as the user stated it
    thousands: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] | None = None  # the user's codes for missing values, if any were stated
    likely_decimal: str | None = None  # the mark that other cells show; it decides 1,234
    plain: bool = True  # 1.234 is what it is in Python
    favours_point: bool = False  # it is so too in a column whose every number has the point

    def decimals(self) -> str:
        """Return the decimal marks that the user's options allow."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "", ".,")

    def sure_decimal(self) -> str | None:
        """Return the decimal mark of a number that has no other mark, or None if that is in doubt."""
        if len(self.decimals()) == 1:
            return self.decimals()
        return "." if self.plain else self.likely_decimal

    @cached_property
    def missing_words(self) -> tuple[str, ...]:
        """The cells that are missing in a column of numbers, dates or booleans."""
        return ("", *MISSING, *(self.missing or ()))

    @cached_property
    def missing_numbers(self) -> tuple[float, ...]:
        """The user's codes that are numbers. They match by value, so that -99 matches -99.0."""
        codes = [code.replace(self.sure_decimal() or ",", ".") for code in self.missing or ()]
        return tuple(number for number in map(plain_number, codes) if number is not None)

    def numbers(self) -> list[Style]:
        return [NumberStyle(mark, self.thousands) for mark in self.decimals()]

    def dates(self, wall_clock: bool = False) -> list[Style]:
        orders = {None: ["dmy", "mdy", "ymd"], True: ["dmy"], False: ["mdy"]}[self.dayfirst]
        return [DateStyle(order, wall_clock) for order in orders]
