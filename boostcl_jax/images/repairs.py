"""Mend two kinds of whole file that Pillow refuses, and expose a damaged kind that it accepts.

Pillow's own switches for the first two hold for the whole process, and also let in files that did lose pixels. So do
imagecodecs and simplejpeg: the first fills in a cut JPEG, and the second a progressive one that is cut between scans.
"""

import io
import re
import zlib
from collections.abc import Callable
from typing import IO

from PIL import Image, PngImagePlugin

_PNG_METADATA = (b"iCCP", b"tEXt", b"zTXt", b"iTXt")
_PNG_ORIENTATION = (b"XML:com.adobe.xmp", b"Raw profile type exif")
_JPEG_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_JPEG_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_JPEG_FRAMES = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2")
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_PADDING = bytes(8)


def strip_metadata(png: bytes) -> bytes:
    """Returns a PNG without its colour profile and text, apart from text that may say which way is up."""
    chunks, start = [png[:8]], 8
    while start < len(png):
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        if chunk[4:8] not in _PNG_METADATA or _may_orient(chunk[4:8], chunk[8:-4]):
            chunks.append(chunk)
        start += len(chunk)
    return b"".join(chunks)


def strip_padding(jpeg: IO[bytes]) -> IO[bytes]:
    """Returns a JPEG without the zeros at its end. An interrupted download leaves them, and they decode as pixels."""
    jpeg.seek(max(jpeg.seek(0, io.SEEK_END) - len(_PADDING), 0))
    is_padded = jpeg.read() == _PADDING
    jpeg.seek(0)
    return io.BytesIO(jpeg.read().rstrip(b"\0")) if is_padded else jpeg


def restore_end_marker(jpeg: bytes, decode: Callable[[bytes], Image.Image]) -> bytes | None:
    """Returns a JPEG with its end marker if it lacks only that, and None if it lacks more.

    Given the marker, the decoder makes up whatever is missing. So the scans must cover every coefficient, and the
    picture must not depend on what is put between the last scan and the marker.
    """
    jpeg = jpeg.rstrip(b"\xff")  # Half of the marker may be left.
    picture = decode(jpeg + _JPEG_END)
    missing, end = 0, 0  # A frame announces 64 coefficients for each component, and the scans deliver them.
    while marker := _JPEG_SEGMENT.search(jpeg, end):
        end = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        if marker.group() == _JPEG_SCAN and end <= len(jpeg):
            components, (first, last, precision) = jpeg[marker.end() + 2], jpeg[end - 3 : end]
            missing -= components * (last - first + 1) if precision % 16 == 0 else 0
        elif marker.group() in _JPEG_FRAMES:
            missing += 64 * jpeg[marker.end() + 7]
    restart = bytes([0xFF, 0xD0 + len(_JPEG_RESTART.findall(jpeg, end)) % 8])
    fillers = (bits * 32 + restart + bits * 32 for bits in (b"\xff\x00", b"\x5a\xc3"))
    whole = missing == 0 and all(decode(jpeg + filler + _JPEG_END) == picture for filler in fillers)
    return jpeg + _JPEG_END if whole else None


def _may_orient(kind: bytes, body: bytes) -> bool:
    """Says whether a PNG's chunk may hold the orientation, and is small enough for Pillow."""
    keyword, _, text = body.partition(b"\0")
    if keyword not in _PNG_ORIENTATION:
        return False
    if kind == b"zTXt" or (kind == b"iTXt" and text.startswith(b"\1")):
        packed = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[-1]
        limit = PngImagePlugin.MAX_TEXT_CHUNK
        return len(zlib.decompressobj().decompress(packed, limit)) < limit
    return len(text) < PngImagePlugin.MAX_TEXT_MEMORY // 2
