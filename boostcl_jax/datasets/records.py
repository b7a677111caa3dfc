"""Random access to the records of ArrayRecord and TFRecord shards, from any thread, without TensorFlow."""

import os
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

# A TFRecord is a length and its checksum, the payload, and the payload's checksum.
_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4
_SCAN_CHUNK = 256


class TFRecords:
    """TFRecord shards, which have no index of their own: opening them builds one."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self._shards = shards
        spans = [(number, *span) for number, shard in enumerate(shards) for span in _payloads(shard)]
        self._index = np.array(spans, np.int64)

    def __getitem__(self, position: int) -> bytes:
        shard, offset, length = self._index[position]
        with open(self._shards[shard], "rb", buffering=0) as file:  # Threads then share no file position.
            file.seek(offset)
            return file.read(length)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self._index)))


class ArrayRecords:
    """The records of several ArrayRecord shards, by their position in all of them."""

    def __init__(self, shards: Sequence[Path]) -> None:
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        self._source = ArrayRecordDataSource([str(shard) for shard in shards])
        self._lock = threading.Lock()  # The readers keep a file position.

    def __getitem__(self, position: int) -> bytes:
        with self._lock:
            return self._source[position]

    def __iter__(self) -> Iterator[bytes]:
        positions = range(len(self._source))
        for start in positions[::_SCAN_CHUNK]:
            with self._lock:
                chunk = self._source.__getitems__(positions[start : start + _SCAN_CHUNK])
            yield from chunk


def _payloads(shard: Path) -> Iterator[tuple[int, int]]:
    """The offset and length of each record's payload."""
    size = shard.stat().st_size
    with open(shard, "rb") as file:
        while header := file.read(_HEADER.size):
            length = _HEADER.unpack(header)[0] if len(header) == _HEADER.size else size
            if file.tell() + length + _FOOTER_BYTES > size:
                raise OSError(f"{shard.name} ends in the middle of a record")
            yield file.tell(), length
            file.seek(length + _FOOTER_BYTES, os.SEEK_CUR)
