"""A database of either kind as a sequence of records, and a reader that goes round it for ever."""

from __future__ import annotations

import contextlib
import itertools
import os
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

from netbrew.ops._library.storage import lmdb_files
from netbrew.ops._schema import new_lock
from netbrew.ops.kit import DataError, OperatorError, require_fit
from netbrew.proto import register_at_fork, sealed_records
from netbrew.proto.minidb import append_minidb, minidb_writer, read_minidb

Record: TypeAlias = tuple[str, bytes]

SAFETENSORS = "safetensors"  # the db_type that holds tensors and no records, which only Load takes

_RECORD_OVERHEAD = 256  # bytes of Python objects, for each record of a batch


class Workspace(Protocol):
    """What operators with files use of the runtime's workspace."""

    root_folder: str

    def create_blob(self, name: object) -> Any: ...
    def fetch_blob(self, name: object) -> Any: ...


class Format(NamedTuple):
    """A `db_type`. Its functions take the database's path, and after an error leave the contents as they were."""

    on_disk: str  # what such a path is, for messages
    file: Callable[[str], str]  # the one that holds the records
    read: Callable[[str], Iterator[Record]]
    writer: Callable[[str], contextlib.AbstractContextManager[Callable[[Iterable[Record]], None]]]  # of new contents
    extend: Callable[[str, Iterable[Record]], None]  # creates one that is missing
    seal: Callable[[Iterable[Record]], Iterable[Record]] = iter  # if the format can't tell by itself that it is cut


FORMATS = {
    "minidb": Format("a file", str, read_minidb, minidb_writer, append_minidb, sealed_records),
    "lmdb": Format(
        "a folder with an LMDB", lmdb_files.data_file, lmdb_files.read, lmdb_files.writer, lmdb_files.extend
    ),
}

_replacements: dict[str, Replacement] = {}  # this process's unfinished ones, by the real path of their database
register_at_fork(after_in_child=_replacements.clear)


def require_path(name: str) -> str:
    """The name, if a database can have it."""
    if not name:
        raise OperatorError("the database needs a name", "Give its path as the argument db.")
    if "\0" in name:
        raise OperatorError(f"the database's name {name!r} has a null character, which no path can")
    return name


def path_within(workspace: Workspace, name: str, absolute_path: bool) -> str:
    """Relative names start at the workspace's root folder, or with `absolute_path` at the current one."""
    return name if absolute_path or not name else os.path.join(workspace.root_folder, name)


class Database:
    def __init__(self, db_type: str, path: str | os.PathLike[str]) -> None:
        self.db_type, self.name = db_type.lower(), os.fspath(path)
        if self.db_type not in FORMATS:
            known = " or ".join(f'"{name}"' for name in FORMATS)
            hint = "Only Load takes that; pair.save writes such files." * (self.db_type == SAFETENSORS)
            raise OperatorError(f'db_type must be {known}, not "{db_type}"', hint)
        require_path(self.name)
        self._format = FORMATS[self.db_type]
        self._path = os.path.abspath(path)  # the process may move to another folder
        self.file = self._format.file(self._path)

    @staticmethod
    def within(workspace: Workspace, db_type: str, name: str, absolute_path: bool) -> Database:
        """The database that an operator's arguments name."""
        return Database(db_type, path_within(workspace, name, absolute_path))

    def exists(self) -> bool:
        return os.path.isfile(self.file)

    def read(self) -> Generator[Record, None, None]:
        self._catch_up()
        for db_type, other in FORMATS.items():
            if os.path.isfile(other.file(self._path)) and not self.exists():
                cause = f"{self.name} is {other.on_disk}, and not {self._format.on_disk}"
                raise OperatorError(cause, f'Did you mean db_type="{db_type}"?')
        yield from self._format.read(self._path)

    def write(self, records: Iterable[Record], append: bool = False) -> None:
        """Replace the contents, or add to them."""
        self._catch_up()
        if append:
            self._format.extend(self._path, records)
        else:
            with self._format.writer(self._path) as add:
                add(records)

    def write_checkpoint(self, records: Iterable[Record]) -> None:
        """Replace the contents by saved blobs, so that the file is refused wherever it is cut."""
        self.write(self._format.seal(records))

    def _catch_up(self) -> None:
        """A process that opens a database sees what it has committed to it, unless the writing may have failed."""
        if (replacement := _replacements.get(os.path.realpath(self._path))) and not replacement.is_in_doubt():
            replacement.finish()


class Replacement:
    """New contents that are added in steps. The old ones last until `finish`, and later steps append."""

    def __init__(self, database: Database, is_in_doubt: Callable[[], bool]) -> None:
        database._catch_up()
        self.is_in_doubt = is_in_doubt
        self._database, self._key = database, os.path.realpath(database._path)
        self._writing = contextlib.ExitStack()
        self._add = self._writing.enter_context(database._format.writer(database._path))
        self.is_open = True
        _replacements[self._key] = self

    def add(self, records: Iterable[Record]) -> None:
        """Add the records. After an error in the new contents, they are discarded."""
        if not self.is_open:
            self._database.write(records, append=True)
            return
        try:
            self._add(records)
        except BaseException:
            self.discard()
            raise

    def finish(self) -> None:
        self._end().close()

    def discard(self) -> None:
        self._end().__exit__(GeneratorExit, GeneratorExit(), None)

    def _end(self) -> contextlib.ExitStack:
        if _replacements.get(self._key) is self:
            del _replacements[self._key]
        self.is_open = False
        return self._writing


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
        self.taken = 0  # records so far
        self._lock = new_lock()
        self._position = shard_id if position is None else position  # of the first record that hasn't been read
        self._cursor: Cursor | None = Cursor(database, self._position)  # None after a failure
        self._ahead: deque[tuple[int, Record]] = deque()  # read but not taken, each with its position
        self._failure: Exception | None = None  # what follows those

    def take(self, count: int) -> list[Record]:
        with self._lock:
            records = self.peek(count)
            if len(records) < count and self._failure:
                failure, self._failure = self._failure, None
                raise failure
            for _ in records:
                self._ahead.popleft()
            self.taken += count
            return records

    def peek(self, count: int) -> list[Record]:
        """The next records, which stay to be taken. It stops short at a failure, which `take` will raise."""
        with self._lock:
            if self._read_ahead(1):
                _, (_, first) = self._ahead[0]
                require_fit(count * (len(first) + _RECORD_OVERHEAD), f"a batch of {count:,} records")
                self._read_ahead(count)
            return [record for _, record in itertools.islice(self._ahead, count)]

    def upcoming(self) -> tuple[int, str | None]:
        """The position of the next record, and its key unless the reader is about to start again."""
        with self._lock:
            if self._ahead:
                position, (key, _) = self._ahead[0]
                return position, key
            return self._position, self._cursor.record[0] if self._cursor and self._cursor.record else None

    def _read_ahead(self, count: int) -> bool:
        """Have this many records ready, if they can be read."""
        try:
            while len(self._ahead) < count and not self._failure:
                self._read_one()
        except Exception as failure:
            self._failure = failure
        return len(self._ahead) >= count

    def _read_one(self) -> None:
        # An error or Ctrl-C ends a cursor, which would then pass for one at the end of the database.
        cursor, self._cursor = self._cursor or Cursor(self.database, self._position), None
        if cursor.record is None:
            cursor = Cursor(self.database, self.shard_id)
        if cursor.record is None:
            shard = f" for shard {self.shard_id} of {self.num_shards}" * (self.num_shards > 1)
            raise DataError(f"{self.database.name} has no record{shard}")
        self._position = cursor.position + self.num_shards
        self._ahead.append((cursor.position, cursor.record))
        cursor.advance(self.num_shards)
        self._cursor = cursor

    def __repr__(self) -> str:
        return f"<DBReader at record {self.upcoming()[0]} of {self.database.name}>"
