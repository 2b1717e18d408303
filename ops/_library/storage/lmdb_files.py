"""LMDB databases: folders with a `data.mdb`, through the optional `lmdb` package.

The package lets a process open a database only once at a time. So nothing is held open between calls, and any number of
readers can take turns. They use no lock file, as a data set's folder may be read-only.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from netbrew.ops.kit import OperatorError
from netbrew.proto import FormatError, drafting, register_at_fork, require_writable, stray_file_at

DATA_FILE = "data.mdb"
_BLOCK_BYTES = 4 << 20  # read, or written in one transaction, at a time
_LONGEST_KEY = 511
_lock = threading.RLock()
# A fork waits for the lock, so that the child inherits neither it nor an open database.
register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_Block = list[tuple[bytes, bytes]]


def data_file(folder: str) -> str:
    return os.path.join(folder, DATA_FILE)


def read(folder: str) -> Generator[tuple[str, bytes], None, None]:
    """The records in the order of their keys."""
    lmdb, path, start = _package(), data_file(folder), b""
    first = os.stat(path)
    if cause := stray_file_at(path):
        raise FormatError(f"{path} {cause}")
    while True:
        block = _read_block(lmdb, path, start)
        if not os.path.samestat(first, os.stat(path)):  # or the records would be a mix of old and new
            raise FormatError(f"{path} was replaced while it was being read")
        yield from ((key.decode(errors="surrogateescape"), value) for key, value in block)
        if sum(len(key) + len(value) for key, value in block) < _BLOCK_BYTES:
            return
        start = block[-1][0]


def extend(folder: str, records: Iterable[tuple[str, bytes]]) -> None:
    block = list(_encoded(records, folder))
    require_writable(data_file(folder))
    with _lock, _naming(folder), _package().open(folder) as environment:
        _put(environment, block)  # one transaction, so all or nothing


@contextlib.contextmanager
def writer(folder: str) -> Iterator[Callable[[Iterable[tuple[str, bytes]]], None]]:
    """Give a function that adds records. The database is replaced when the block ends without an error."""
    lmdb = _package()
    # The folder may be a mounted volume, and a file can't be moved from one of those to another.
    nearby = None if os.path.isdir(folder) else os.path.dirname(os.path.realpath(folder))
    with drafting(data_file(folder), folder=nearby) as draft:

        def add(records: Iterable[tuple[str, bytes]]) -> None:
            encoded = _encoded(records, folder)
            with _naming(folder), lmdb.open(draft.path, subdir=False, lock=False) as environment:
                while block := _take_block(encoded):
                    _put(environment, block)

        yield add
        os.makedirs(folder, exist_ok=True)
        draft.publish()


def _package() -> Any:
    try:
        import lmdb
    except ImportError:
        hint = 'In netbrew\'s checkout, run: pip install ".[lmdb]"'
        raise OperatorError('db_type="lmdb" needs the lmdb package', hint) from None
    return lmdb


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except _package().Error as error:
        raise FormatError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None


def _read_block(lmdb: Any, path: str, after: bytes) -> _Block:
    with _lock, _naming(path), lmdb.open(path, subdir=False, readonly=True, lock=False) as environment:
        # The file is mapped into memory, where reading past its end would kill the process.
        if os.path.getsize(path) < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
            # LMDB never writes pages that a transaction both takes and frees, so a sound file can be short too.
            raise FormatError(f"{path} is cut off; or, if records were deleted from it, compact it with mdb_copy -c")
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


def _encoded(records: Iterable[tuple[str, bytes]], folder: str) -> Iterator[tuple[bytes, bytes]]:
    for key, value in records:
        if not 0 < len(encoded := key.encode(errors="surrogateescape")) <= _LONGEST_KEY:
            raise FormatError(
                f"{folder}: LMDB's keys have 1 to {_LONGEST_KEY} bytes, but {key!r:.60} has {len(encoded)}"
            )
        yield encoded, value


def _put(environment: Any, block: _Block) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(block)
            return
        except _package().MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
