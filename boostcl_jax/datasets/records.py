"""Random access to the records of TFRecord shards, from any thread. TFDS itself needs TensorFlow to read them."""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

# A TFRecord is a length and its checksum, the payload, and the payload's checksum.
_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4


class TFRecords:
    """TFRecord shards, which have no index of their own: opening them builds one."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self._shards = shards
        spans = [(number, *span) for number, shard in enumerate(shards) for span in _locate_payloads(shard)]
        self._index = np.array(spans, np.int64)

    def __getitem__(self, position: int) -> bytes:
        shard, offset, length = self._index[position]
        with open(self._shards[shard], "rb", buffering=0) as file:  # Threads then share no file position.
            file.seek(offset)
            return file.read(length)

    def __len__(self) -> int:
        return len(self._index)


def _locate_payloads(shard: Path) -> Iterator[tuple[int, int]]:
    """The offset and length of each record's payload."""
    size = shard.stat().st_size
    with open(shard, "rb") as file:
        while header := file.read(_HEADER.size):
            length = _HEADER.unpack(header)[0] if len(header) == _HEADER.size else size
            if file.tell() + length + _FOOTER_BYTES > size:
                raise OSError(f"{shard.name} ends in the middle of a record")
            yield file.tell(), length
            file.seek(length + _FOOTER_BYTES, os.SEEK_CUR)
