"""`core.C` and `workspace.C`: what scripts use of Caffe2's extension module."""

from __future__ import annotations

import enum
import os
import weakref

from netbrew.net._runtime.workspace import Workspace
from netbrew.ops import OperatorError
from netbrew.ops._families.storage import database

__all__ = ["DB", "Cursor", "Mode", "Transaction", "Workspace", "create_db", "registered_dbs"]


class Mode(enum.Enum):
    read = 0
    write = 1  # adds to what is there
    new = 2


def create_db(db_type: str, path: str | os.PathLike[str], mode: Mode) -> DB:
    """Open a "minidb" or an "lmdb". With `Mode.new`, the old contents last until the first commit."""
    return DB(database.Database(db_type, path), Mode(mode))


def registered_dbs() -> list[str]:
    return list(database.FORMATS)


class DB:
    def __init__(self, file: database.Database, mode: Mode) -> None:
        if mode is Mode.read and not file.exists():
            raise OperatorError(f"there is no {file.db_type} at {file.name}")
        self._file = file
        self._mode: Mode | None = mode  # None once it is closed
        self._transactions: weakref.WeakKeyDictionary[Transaction, None] = weakref.WeakKeyDictionary()

    def new_cursor(self) -> Cursor:
        self._require("read", Mode.read)
        return Cursor(self._file)

    def new_transaction(self) -> Transaction:
        self._require("written", Mode.write, Mode.new)
        transaction = Transaction(self)
        self._transactions[transaction] = None
        return transaction

    def close(self) -> None:
        """Commit whatever is pending."""
        for transaction in list(self._transactions):
            transaction.commit()
        self._commit([])
        self._mode = None

    def _require(self, action: str, *modes: Mode) -> None:
        if self._mode not in modes:
            state = "closed" if self._mode is None else f"open in {self._mode}"
            raise OperatorError(f"{self._file.name} can't be {action}: it is {state}")

    def _commit(self, pending: list[database.Record]) -> None:
        records, pending[:] = pending.copy(), []
        if records or self._mode is Mode.new:
            self._file.write(records, append=self._mode is Mode.write)
            self._mode = Mode.write


class Transaction:
    """Holds records in memory until `commit`, until the database is closed, or until nothing refers to it."""

    def __init__(self, db: DB) -> None:
        self._db = db
        self._pending: list[database.Record] = []
        weakref.finalize(self, db._commit, self._pending)

    def put(self, key: str | bytes, value: str | bytes) -> None:
        self._db._require("written", Mode.write, Mode.new)
        # Refused here, since an error in a commit by the garbage collector reaches nobody.
        if not all(isinstance(part, str | bytes) and part for part in (key, value)):
            raise ValueError(f"{self._db._file.name}: record {key!r} needs non-empty strings as its key and value")
        text = key if isinstance(key, str) else key.decode(errors="surrogateescape")
        self._pending.append((text, value.encode() if isinstance(value, str) else value))

    def commit(self) -> None:
        self._db._commit(self._pending)


class Cursor:
    def __init__(self, file: database.Database) -> None:
        self._file = file
        self.seek_to_first()

    def seek_to_first(self) -> None:
        self._place = database.Cursor(self._file)

    def supports_seek(self) -> bool:
        return False

    def valid(self) -> bool:
        return self._place.record is not None

    def next(self) -> None:
        self._place.advance()

    def key(self) -> bytes:
        return self._record()[0].encode(errors="surrogateescape")

    def value(self) -> bytes:
        return self._record()[1]

    def _record(self) -> database.Record:
        if self._place.record is None:
            raise OperatorError(f"the cursor is past the last record of {self._file.name}")
        return self._place.record
