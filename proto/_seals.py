"""Seals, by which a file that was cut between two fields or records is told from a whole one.

A seal is a value for a message's `name`, put before the message. Protobuf keeps only the last value of a field. So
every parser, Caffe2's too, gets the message as it was, and whatever saves it again writes no stale seal.
"""

import re
from collections.abc import Iterable, Iterator

from netbrew.proto.errors import FormatError


def _name_field(text: bytes) -> bytes:
    return b"\n" + bytes([len(text)]) + text


_NET_SEAL = re.compile(rb"\n\x1bnetbrew 2, (\d{10}) bytes")
_NO_NAME = _name_field(b"")  # overrides the seal in a net that has no name

MORE_FOLLOWS = _name_field(b"netbrew 2, more follows")
"""Starts the value of each record of a checkpoint, but the last."""


def net_seal(size: int) -> bytes:
    """What goes before a binary net of that many bytes."""
    return _name_field(b"netbrew 2, %010d bytes" % size) + _NO_NAME


def unsealed_net(data: bytes, source: str) -> memoryview:
    """A binary net without its seal, if it has one."""
    if not (seal := _NET_SEAL.match(data)):
        return memoryview(data)
    start = seal.end() + len(_NO_NAME)
    if len(data) < (size := start + int(seal[1])):
        raise FormatError(f"{source} is cut off: it has {len(data):,} of its {size:,} bytes")
    return memoryview(data)[start:]


def sealed_records(records: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    """The records of named BlobProtos, as a minidb should hold them."""
    previous = None
    for record in records:
        if previous:
            yield previous[0], MORE_FOLLOWS + previous[1]
        previous = record
    if previous:
        yield previous
