"""The names in a zip archive. Windows writes them in its own language's code page, and does not say which."""

import re
import struct
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress

from nudg.base.errors import UsageError
from nudg.base.progress import log

_UTF8_FLAG, _UNICODE_PATH = 0x800, 0x7075
_CODE_PAGES = ("cp850", "cp866", "cp874", "cp932", "cp949", "gb18030", "big5hkscs")
_LETTERS = re.compile(rb"[@-\xff]+")


def zip_names(archive: str, items: Sequence[zipfile.ZipInfo]) -> list[str]:
    # `zipfile` takes any name that is not marked as UTF-8 for code page 437, which loses no byte.
    names = [_stated_name(item) or item.orig_filename.encode("cp437") for item in items]
    encoding = _encoding(archive, [name for name in names if isinstance(name, bytes) and not name.isascii()])
    return [name if isinstance(name, str) else name.decode(encoding, "surrogateescape") for name in names]


def _stated_name(item: zipfile.ZipInfo) -> str | None:
    """Info-ZIP's field of a Unicode path holds the checksum of the name that it stands for."""
    if item.flag_bits & _UTF8_FLAG:
        return item.filename
    fields, start = item.extra, struct.pack("<BI", 1, zlib.crc32(item.orig_filename.encode("cp437")))
    while len(fields) >= 4:
        kind, size = struct.unpack_from("<HH", fields)
        if kind == _UNICODE_PATH and fields.startswith(start, 4):
            return fields[4 + len(start) : 4 + size].decode(errors="surrogateescape")
        fields = fields[4 + size :]
    return None


def _encoding(archive: str, names: Sequence[bytes]) -> str:
    """One for all the names, since a single short one in GBK may happen to be valid UTF-8."""
    with suppress(UnicodeError):  # macOS and `zip` write UTF-8 without marking it so.
        b" ".join(names).decode()
        return "utf-8"
    import chardet

    words = b" ".join({word: 0 for name in names for word in _LETTERS.findall(name) if not word.isascii()})
    foreign = sum(byte > 127 for byte in words)
    if 2 * foreign < len(words) - words.count(b" "):  # Accents, among plain letters.
        return "cp850"
    best, *others = chardet.detect_all(
        words, include_encodings=_CODE_PAGES, no_match_encoding="cp850", ignore_threshold=True
    )
    # Two or three Chinese characters are just as good Korean.
    is_sure = all(best["confidence"] > (2 if foreign >= 8 else 10) * it["confidence"] for it in others)
    if not is_sure and not all(name.rpartition(b"/")[0].isascii() for name in names):
        raise UsageError(
            f"{archive} does not say which encoding its folders' names are in, and they are too short to "
            "tell. Unpack it on the computer that packed it and give the folder, or pack it again as UTF-8."
        )
    log.warning(
        "The names in %s were read as %s. If they look wrong, unpack it yourself.", archive, best["encoding"]
    )
    return best["encoding"] or "cp850"
