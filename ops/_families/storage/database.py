"""A database of either kind as a sequence of records, and a reader that goes round it for ever."""

from __future__ import annotations

import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Protocol, TypeAlias

from netbrew.ops._families.storage import lmdb_files
from netbrew.ops.kit import DataError, OperatorError, require_fit
from netbrew.proto.minidb import read_minidb, write_minidb

Record: TypeAlias = tuple[str, bytes]

DB_TYPES = ("minidb", "lmdb")
_RECORD_OVERHEAD = 256  # bytes of Python objects, for each record of a batch


class Workspace(Protocol):
    """What operators with files use of the runtime's workspace."""

    root_folder: str

    def create_blob(self, name: object) -> Any: ...
    def fetch_blob(self, name: object) -> Any: ...


class Database:
    def __init__(self, db_type: str, path: str | os.PathLike[str]) -> None:
        self.db_type, self.name = db_type.lower(), os.fspath(path)
        if self.db_type not in DB_TYPES:
            raise OperatorError(f'db_type must be "minidb" or "lmdb", not "{db_type}"')
        if not self.name:
            raise OperatorError("the database needs a name", "Give its path as the argument db.")
        if "\0" in self.name:
            raise OperatorError(f"the database's name {self.name!r} has a null character, which no path can")
        self._path = os.path.abspath(path)  # the process may move to another folder

    @staticmethod
    def within(workspace: Workspace, db_type: str, name: str, absolute_path: bool) -> Database:
        """Relative names start at the workspace's root folder, or with `absolute_path` at the current one."""
        return Database(db_type, name if absolute_path or not name else os.path.join(workspace.root_folder, name))

    def exists(self) -> bool:
        return os.path.isfile(os.path.join(self._path, lmdb_files.DATA_FILE) if self.db_type == "lmdb" else self._path)

    def read(self) -> Generator[Record, None, None]:
        if not self.exists() and (other := next((t for t in DB_TYPES if Database(t, self._path).exists()), None)):
            kind = "a folder with an LMDB" if other == "lmdb" else "a file, and an LMDB is a folder"
            raise OperatorError(f"{self.name} is {kind}", f'Did you mean db_type="{other}"?')
        yield from (lmdb_files.read if self.db_type == "lmdb" else read_minidb)(self._path)

    def write(self, records: Iterable[Record], append: bool = False) -> None:
        """Replace the contents, or add to them. After an error they are as they were."""
        if self.db_type == "lmdb":
            lmdb_files.write(self._path, records, append)
        elif append and self.exists():
            _append_to_minidb(self._path, records)
        else:
            write_minidb(self._path, records)


def _append_to_minidb(path: str, records: Iterable[Record]) -> None:
    size = os.path.getsize(path)
    with tempfile.TemporaryDirectory(prefix=".netbrew-", dir=os.path.dirname(path)) as drafts:
        write_minidb(draft := os.path.join(drafts, os.path.basename(path)), records)
        try:
            with open(draft, "rb") as new, open(path, "ab") as file:
                shutil.copyfileobj(new, file)
        except BaseException:
            os.truncate(path, size)
            raise


class Cursor:
    """A place in a database. `record` is the one there, or None past the end."""

    def __init__(self, database: Database, position: int = 0) -> None:
        records = database.read()
        weakref.finalize(self, records.close)  # in a cycle of garbage, the file might be dropped before its reader
        self._records: Iterator[Record] = itertools.islice(records, position, None)
        self.position = position
        self.record = next(self._records, None)

    def advance(self, count: int = 1) -> None:
        self.record = next(itertools.islice(self._records, count - 1, None), None)
        self.position += count


class DBReader:
    """Reads records `shard_id`, `shard_id + num_shards`, ..., and then starts again. Threads may share one."""

    def __init__(self, database: Database, num_shards: int = 1, shard_id: int = 0, position: int | None = None) -> None:
        if not 0 <= shard_id < num_shards:
            raise OperatorError(f"shard_id must be at least 0 and below num_shards={num_shards}, not {shard_id}")
        self.database, self.num_shards, self.shard_id = database, num_shards, shard_id
        self._lock = threading.Lock()
        self._cursor = Cursor(database, shard_id if position is None else position)

    def take(self, count: int) -> list[Record]:
        with self._lock:
            require_fit(count * (len(self._current()[1]) + _RECORD_OVERHEAD), f"a batch of {count:,} records")
            records = []
            for _ in range(count):
                records.append(self._current())
                self._cursor.advance(self.num_shards)
            return records

    def upcoming(self) -> tuple[int, str | None]:
        """The position of the next record, and its key unless the reader is about to start again."""
        with self._lock:
            return self._cursor.position, self._cursor.record[0] if self._cursor.record else None

    def _current(self) -> Record:
        if self._cursor.record is None:
            self._cursor = Cursor(self.database, self.shard_id)
        if self._cursor.record is None:
            shard = f" for shard {self.shard_id} of {self.num_shards}" * (self.num_shards > 1)
            raise DataError(f"{self.database.name} has no record{shard}")
        return self._cursor.record

    def __repr__(self) -> str:
        return f"<DBReader at record {self._cursor.position} of {self.database.name}>"
