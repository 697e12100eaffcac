"""Faults that viewers pass over and Pillow does not. They are mended in memory, and no pixel is made up."""

import io
import itertools
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress

from PIL import ExifTags, Image

_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_PNG_START = b"\x89PNG\r\n\x1a\n"
_EXIF, _SCAN = 0xE1, 0xDA
# A marker, then a length. The markers left out have none.
_SEGMENT = re.compile(rb"\xff([^\x00\x01\xd0-\xd9\xff])(..)", re.DOTALL)


def mended(content: bytes) -> bytes:
    """A file that failed to load, without the faults that leave its pixels whole. It may be unchanged."""
    if content.startswith(_PNG_START):
        return _without_broken_notes(content)
    if content.startswith(_JPEG_START):
        content = _with_plain_exif(content)
        # Zeros at the end are space that a download never filled, but for two that may be data.
        body = content[: len(content.rstrip(b"\0")) + 2].removesuffix(b"\xff")
        with suppress(OSError, ValueError, IndexError):
            if not body.endswith(_JPEG_END) and _has_every_scan(body) and _needs_no_more_data(body):
                return body + _JPEG_END
    return content


def _without_broken_notes(png: bytes) -> bytes:
    """Drop the chunks of EXIF and text whose checksum fails, or that the file ends in."""
    kept, start = [_PNG_START], len(_PNG_START)
    while start < len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4])
        chunk, start = png[start:end], end
        is_note = chunk[4:8] in (b"eXIf", b"tEXt", b"zTXt", b"iTXt")
        if not is_note or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
    return b"".join(kept)


def _segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker of each segment, and where its content starts and ends."""
    end = 0
    while found := _SEGMENT.search(jpeg, end):
        end = found.end() + max(int.from_bytes(found[2]) - 2, 0)
        yield found[1][0], found.end(), end


def _with_plain_exif(jpeg: bytes) -> bytes:
    """Keep only the orientation, if even that can be read."""
    for marker, start, end in _segments(jpeg):
        if marker == _EXIF and jpeg.startswith(b"Exif\0\0", start):
            old, new = Image.Exif(), Image.Exif()
            with suppress(Exception):
                old.load(jpeg[start:end])
                new[ExifTags.Base.Orientation] = range(9).index(old[ExifTags.Base.Orientation])
            plain = new.tobytes()
            return jpeg[: start - 2] + (len(plain) + 2).to_bytes(2) + plain + jpeg[end:]
    return jpeg


def _has_every_scan(jpeg: bytes) -> bool:
    """A progressive file that is cut between two scans decodes too, but without its detail or its colour."""
    finished: set[tuple[int, int]] = set()
    for marker, start, end in _segments(jpeg):
        if marker == _SCAN and end <= len(jpeg):
            *components, first, last, bits = jpeg[start + 1 : end]
            if bits & 0x0F == 0:  # This scan brings the lowest bit of its coefficients.
                finished.update(itertools.product(components[::2], range(first, last + 1)))
    return len(finished) == 64 * len(Image.open(io.BytesIO(jpeg)).getbands())


def _needs_no_more_data(jpeg: bytes) -> bool:
    """Go on in two different ways. Only if the pixels were all there do both give the same picture."""

    def continued(filler: bytes) -> bytes:
        # A decoder that was stopped at a restart marker skips everything up to the next.
        rest = b"".join(filler + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))
        return Image.open(io.BytesIO(jpeg + rest + _JPEG_END)).tobytes()

    return continued(bytes(255)) == continued(bytes(range(254, 0, -1)))
