"""LMDB databases: folders with a `data.mdb`, through the optional `lmdb` package.

The package lets a process open a database only once at a time. So nothing is held open between calls, and any number of
readers can take turns. They use no lock file, as a data set's folder may be read-only.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from netbrew.ops.kit import OperatorError
from netbrew.proto import FormatError

DATA_FILE = "data.mdb"
_BLOCK_BYTES = 4 << 20  # read, or written in one transaction, at a time
_lock = threading.Lock()

_Block = list[tuple[bytes, bytes]]


def read(folder: str) -> Generator[tuple[str, bytes], None, None]:
    """The records in the order of their keys."""
    start = b""
    while block := _read_block(folder, start):
        yield from ((key.decode(errors="surrogateescape"), value) for key, value in block)
        start = block[-1][0]


def write(folder: str, records: Iterable[tuple[str, bytes]], append: bool = False) -> None:
    lmdb = _package()
    if append and os.path.exists(os.path.join(folder, DATA_FILE)):
        with _lock, _naming(folder), lmdb.open(folder) as environment:
            _put(environment, list(_encoded(records)))  # one transaction, so all or nothing
        return
    with tempfile.TemporaryDirectory(prefix=".netbrew-", dir=os.path.dirname(os.path.realpath(folder))) as drafts:
        draft, encoded = os.path.join(drafts, DATA_FILE), _encoded(records)
        with _naming(folder), lmdb.open(draft, subdir=False, lock=False) as environment:
            while block := _take_block(encoded):
                _put(environment, block)
        os.makedirs(folder, exist_ok=True)
        os.replace(draft, os.path.join(folder, DATA_FILE))


def _package() -> Any:
    try:
        import lmdb
    except ImportError:
        hint = 'In netbrew\'s checkout, run: pip install ".[lmdb]"'
        raise OperatorError('db_type="lmdb" needs the lmdb package', hint) from None
    return lmdb


@contextlib.contextmanager
def _naming(folder: str) -> Iterator[None]:
    try:
        yield
    except _package().Error as error:
        raise FormatError(f"{folder}: {error}") from None


def _read_block(folder: str, after: bytes) -> _Block:
    lmdb, path = _package(), os.path.join(folder, DATA_FILE)
    size = os.path.getsize(path)
    with _lock, _naming(folder), lmdb.open(path, subdir=False, readonly=True, lock=False) as environment:
        # The file is mapped into memory, where reading past its end would kill the process.
        if size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
            raise FormatError(f"{path} is cut off")
        with environment.begin() as transaction, transaction.cursor() as cursor:
            found = cursor.iternext() if cursor.set_range(after) else iter(())
            return _take_block(itertools.dropwhile(lambda record: record[0] == after, found))


def _take_block(records: Iterator[tuple[bytes, bytes]]) -> _Block:
    block, size = [], 0
    for key, value in records:
        block.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_BYTES:
            break
    return block


def _encoded(records: Iterable[tuple[str, bytes]]) -> Iterator[tuple[bytes, bytes]]:
    return ((key.encode(errors="surrogateescape"), value) for key, value in records)


def _put(environment: Any, block: _Block) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(block)
            return
        except _package().MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
