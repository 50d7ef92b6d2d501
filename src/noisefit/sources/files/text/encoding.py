"""The encoding of a text file."""

from __future__ import annotations

import codecs
from contextlib import suppress

from noisefit.errors import DataError
from noisefit.sources.files.formats import FORMATS_READ

WESTERN = "cp1252"
_UNDEFINED_IN_WESTERN = b"\x81\x8d\x8f\x90\x9d"
# On charset-normalizer's scale of mess, short Western labels full of signs such as £ and ½ reach 0.7.
_MESS_AT_MOST = 1.0
_TIDY = 0.2
_STRAY_NULS = 0.01  # UTF-16 has a far greater share of zero bytes.


def encoding_of(sample: bytes, name: str) -> str:
    """Return UTF-8, UTF-16 or Windows-1252, whichever the sample is in."""
    start = sample[:1000]
    if start.count(b"\0") <= _STRAY_NULS * len(start):
        with suppress(UnicodeDecodeError):
            codecs.utf_8_decode(sample, "strict", False)
            return "utf-8"
    from charset_normalizer import from_bytes

    if b"\0" in start:
        match = from_bytes(sample, cp_isolation=["utf_16", "utf_16_le", "utf_16_be"]).best()
        if match is None or not {"\n", "\r"} & set(str(match)):
            raise DataError(f"Cannot read {name}: its format is unknown. {FORMATS_READ}")
        return match.encoding
    # GB 18030 stands for all the East Asian encodings, whose pairs of bytes it also reads.
    sample = sample.translate(None, _UNDEFINED_IN_WESTERN)
    matches = from_bytes(sample, cp_isolation=[WESTERN, "gb18030"], threshold=_MESS_AT_MOST)
    mess = {encoding: match.chaos for match in matches for encoding in match.could_be_from_charset}
    if WESTERN not in mess or mess[WESTERN] > max(_TIDY, min(mess.values())):
        raise undecodable(name, None)
    return WESTERN


def decoder(encoding: str) -> codecs.IncrementalDecoder:
    """Return a strict decoder, but that the bytes which Windows-1252 leaves undefined become escapes."""
    return codecs.getincrementaldecoder(encoding)("backslashreplace" if encoding == WESTERN else "strict")


def undecodable(name: str, encoding: str | None) -> DataError:
    """Return the error for a file that is not in `encoding`, or for None in any that is recognised."""
    tried = f"valid {encoding}" if encoding else "text in UTF-8, UTF-16 or Windows-1252"
    return DataError(
        f"Cannot read {name}: it is not {tried}. If it is a table in text, name its encoding, "
        'as in nf.read(path, encoding="gb18030") (--encoding on the command line).'
    )
