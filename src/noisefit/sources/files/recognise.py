"""A file's format, told by its leading bytes, since names mislead and standard input has none."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial

from noisefit.errors import DataError
from noisefit.sources.files.arrow_files import ArrowIpc, Parquet
from noisefit.sources.files.formats import FORMATS_READ, OpenFile, ReadOptions
from noisefit.sources.files.json_lines import JsonLines
from noisefit.sources.files.statistical import StatisticalFile
from noisefit.sources.files.storage import StoredBytes
from noisefit.sources.files.text.delimited import Delimited
from noisefit.sources.files.workbook import Workbook

_WORKBOOK = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
_FORMATS: dict[bytes, Callable[[StoredBytes, ReadOptions], OpenFile]] = {
    rb"PAR1\x15": Parquet,
    rb"ARROW1\0|\xff\xff\xff\xff": ArrowIpc,
    rb'(?:\xef\xbb\xbf)?\s*\{\s*"': JsonLines,
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": partial(StatisticalFile, "read_dta"),
    rb"\$FL[23]": partial(StatisticalFile, "read_sav"),
    rb"\0{12}\xc2\xea\x81\x60": partial(StatisticalFile, "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": partial(StatisticalFile, "read_xport"),
}
_NOT_READ = {
    rb"\x28\xb5\x2f\xfd": "it is compressed with zstd. Unpack it, or use gzip, bzip2 or xz.",
    rb"(?:\xef\xbb\xbf)?\s*\[\s*\{": "it is a JSON array. Save it as JSON Lines, an object on each line.",
    rb"%PDF-|\{\\rtf|\s*<(?i:\?xml|!doctype|html)": f"it is a document. {FORMATS_READ}",
}


def open_file(stored: StoredBytes, options: ReadOptions, needed: Collection[str]) -> OpenFile:
    """Return the file, with its header read. `needed` are names that show where the header is."""
    if re.match(_WORKBOOK, stored.start):
        return Workbook(stored, options, needed)
    if options.sheet is not None:
        raise DataError(f"{stored.name} is not a workbook, so it has no sheets. Leave out sheet.")
    for signature, opener in _FORMATS.items():
        if re.match(signature, stored.start):
            return opener(stored, options)
    for signature, problem in _NOT_READ.items():
        if re.match(signature, stored.start):
            raise DataError(f"Cannot read {stored.name}: {problem}")
    return Delimited(stored, options, needed)
