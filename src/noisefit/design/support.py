"""The values that a response can take."""

from __future__ import annotations

from enum import StrEnum


class Support(StrEnum):
    REAL = "real"
    POSITIVE = "positive"  # blocks hold its log
    COUNT = "count"
    BINARY = "binary"  # yes or no, or the successes among trials

    @property
    def continuous(self) -> bool:
        """Whether the response, or its log, can be shifted: by an offset, or to keep its digits."""
        return self in (Support.REAL, Support.POSITIVE)
