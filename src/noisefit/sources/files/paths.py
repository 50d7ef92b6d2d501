"""The files that a path, a pattern or a folder stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import IO, Any

from noisefit.errors import DataError, quoted


def expand(item: str | IO[Any]) -> Sequence[str | IO[Any]]:
    """Return the files that one input stands for. A path that exists is never a pattern."""
    if not isinstance(item, str) or item == "-":
        return [item]
    path = os.path.expanduser(item) if "\0" not in item and not os.path.exists(item) else item
    if os.path.exists(path) and not os.path.isdir(path):
        return [path]
    import glob

    if os.path.isdir(path):
        found = glob.glob(os.path.join(glob.escape(path), "[!_]*"))
        if any(map(os.path.isdir, found)):
            raise _holds_folders(item, path)
    else:
        found = [] if "\0" in path else glob.glob(path, recursive=True)
    paths = sorted(filter(os.path.isfile, found), key=_in_counting_order)
    if not paths:
        hint = (
            "Download it first" if "://" in item else f"Check the path; the working folder is {os.getcwd()!r}"
        )
        raise DataError(f"No file matches {quoted(item)}. {hint}.")
    return paths


def _holds_folders(item: str, path: str) -> DataError:
    import glob

    files = glob.iglob(os.path.join("[!_]*", "**", "[!_]*"), root_dir=path, recursive=True)
    example = next((file for file in files if os.path.isfile(os.path.join(path, file))), "")
    ending = "".join(re.findall(r"\.\w+(?:\.gz)?$", example))
    advice = f"Name the files by a pattern, such as {os.path.join(item, '**', '*' + ending)!r}."
    if "=" in os.path.dirname(example) and ending not in (".csv", ".csv.gz", ".tsv"):
        scan = "scan_ipc" if ending in (".arrow", ".feather", ".ipc") else "scan_parquet"
        advice += (
            " That leaves out the partition columns in the folders' names. To have them, pass "
            f"pl.{scan}({item!r}, hive_partitioning=True) as data."
        )
    return DataError(f"{quoted(item)} holds folders. {advice}")


def _in_counting_order(path: str) -> tuple[str, str]:
    """Return a key by which part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits.group().zfill(20), path), path
