"""`core.C` and `workspace.C`: what scripts use of Caffe2's extension module."""

from __future__ import annotations

import atexit
import contextlib
import enum
import logging
import os
import shutil
import sys
import time
import weakref

from netbrew.net._endings import Watch, is_dropping_an_error, record_exits
from netbrew.net._runtime import Workspace, blob_name
from netbrew.ops import OperatorError, operator_names
from netbrew.ops._library import database, objects
from netbrew.proto import blobs
from netbrew.proto.atomic import atomic_write

__all__ = [
    "DB",
    "Cursor",
    "Mode",
    "Transaction",
    "Workspace",
    "benchmark_net",
    "create_db",
    "deserialize_blob",
    "has_cuda_support",
    "has_gpu_support",
    "has_hip_support",
    "num_cuda_devices",
    "registered_dbs",
    "registered_operators",
    "serialize_blob",
]

_log = logging.getLogger(__name__)
_writers: weakref.WeakKeyDictionary[DB, None] = weakref.WeakKeyDictionary()  # in the order opened
_left_for_exit: list[DB] = []  # keeps alive those whose fate depends on how the script ends


has_gpu_support = has_cuda_support = has_hip_support = False
registered_operators = operator_names


def num_cuda_devices() -> int:
    """netbrew runs on the CPU alone."""
    return 0


def benchmark_net(name: object, warmup_runs: int, main_runs: int, run_individual: bool = False) -> list[float]:
    """Milliseconds per run of a created net, followed with `run_individual` by those of each operator."""
    if warmup_runs < 0 or main_runs < 1:
        raise ValueError(f"BenchmarkNet needs warmup_runs >= 0 and main_runs >= 1, not {warmup_runs} and {main_runs}")
    workspace = Workspace.current
    workspace.run_net(name, warmup_runs)
    started = time.perf_counter()
    workspace.run_net(name, main_runs)
    seconds = [(time.perf_counter() - started) / main_runs]
    if run_individual:
        seconds += workspace.find_net(name).profile(main_runs)
    return [1e3 * each for each in seconds]


def serialize_blob(name: object) -> bytes:
    """A blob of the current workspace as one BlobProto's bytes."""
    name = blob_name(name)
    value = objects.to_saved(name, Workspace.current.fetch_blob(name))
    ((_, content),) = blobs.blob_to_records(name, value, chunk_size=-1)
    return content


def deserialize_blob(name: object, content: bytes) -> None:
    """Give a blob of the current workspace the value that `serialize_blob` gave, whatever name that had."""
    name = blob_name(name)
    (saved,) = blobs.records_to_blobs([(name, content)], "the serialized bytes").values()
    value = objects.from_saved(saved)
    Workspace.current.create_blob(name).set(value)


class Mode(enum.Enum):
    read = 0
    write = 1  # adds to what is there
    new = 2


def create_db(db_type: str, path: str | os.PathLike[str], mode: Mode) -> DB:
    """Open a "minidb" or an "lmdb". With `Mode.new`, an old one lasts until the new one is closed or dropped."""
    return DB(database.Database(db_type, path), Mode(mode))


def registered_dbs() -> list[str]:
    return list(database.FORMATS)


class DB:
    """An open database. Dropping it, or ending the script, closes it; but if an error does that, it is abandoned."""

    _writing_process: int | None = None  # while something is left to finish; a forked child leaves that to its parent

    def __init__(self, file: database.Database, mode: Mode) -> None:
        if mode is Mode.read and not file.exists():
            raise OperatorError(f"there is no {file.db_type} at {file.name}")
        self._file = file
        self._mode: Mode | None = mode  # None once it is closed
        self._pending: dict[object, list[database.Record]] = {}  # of each transaction
        self._replacement: database.Replacement | None = None
        self._watch = Watch()
        self._has_failed = False

    def new_cursor(self) -> Cursor:
        self._require("read", Mode.read)
        return Cursor(self._file)

    def new_transaction(self) -> Transaction:
        self._require("written", Mode.write, Mode.new)
        self._start_writing()
        return Transaction(self)

    def close(self) -> None:
        """Commit whatever is pending, and put a new database in the old one's place."""
        self._has_failed = False
        if self._mode is Mode.new:
            self._start_writing()
        self._commit_all()
        if not self._is_in_doubt():  # or else it is finished when it is dropped
            self._finish()

    def __del__(self) -> None:
        if self._writing_process != os.getpid():
            return
        dropper = sys._getframe().f_back  # There is none while the script exits, for good or ill.
        if dropper is None or self._is_in_doubt():
            _left_for_exit.append(self)
        elif is_dropping_an_error(dropper):
            self._end(has_failed=True)
        elif self._is_replacing and not self._watch.is_deliberate(dropper):
            _left_for_exit.append(self)
        else:
            self._end(has_failed=False)

    @property
    def _is_replacing(self) -> bool:
        return bool(self._replacement) or (self._mode is Mode.new and self._file.exists())

    def _start_writing(self) -> None:
        record_exits()
        self._writing_process, _writers[self] = os.getpid(), None

    def _require(self, action: str, *modes: Mode) -> None:
        if self._mode not in modes:
            state = "closed" if self._mode is None else f"open in {self._mode}"
            raise OperatorError(f"{self._file.name} can't be {action}: it is {state}")

    def _commit(self, pending: list[database.Record]) -> None:
        records, pending[:] = pending.copy(), []
        if self._mode is Mode.new and not self._replacement and self._file.exists():
            self._replacement = database.Replacement(self._file, self._watch.is_handling_an_error)
        if self._mode is Mode.new and self._replacement:
            self._mode = None  # An error discards the new contents, and then nothing more may follow.
            self._replacement.add(records)
            self._mode = Mode.new
        elif self._mode is Mode.new or (self._mode is Mode.write and records):
            self._file.write(records, append=self._mode is Mode.write)
            self._mode = Mode.write

    def _commit_all(self) -> None:
        for pending in [*self._pending.values(), []]:
            self._commit(pending)
        self._mode = None

    def _is_in_doubt(self) -> bool:
        """Whether an old database is at stake in a `finally` or `except` block, whose error may yet end the script."""
        return self._is_replacing and self._watch.is_handling_an_error()

    def _finish(self) -> None:
        self._writing_process = None
        if self._replacement:
            self._replacement.finish()

    def _end_with_script(self) -> None:
        """A script whose status is unknown counts as done if it has committed all, and then both databases stay."""
        if (ended_well := self._watch.ended_well()) is None:
            ended_well = not (self._has_failed or any(self._pending.values()))
            if ended_well and self._is_replacing:
                kept = self._keep_old()
                _log.warning("The script may have failed, so the old %s is kept as %s", self._file.name, kept)
        self._end(has_failed=not ended_well)

    def _keep_old(self) -> str:
        with open(self._file.file, "rb") as old, atomic_write(path := f"{self._file.file}.old") as copy:
            shutil.copyfileobj(old, copy)
        return path

    def _end(self, has_failed: bool) -> None:
        """Close it unasked, or abandon it."""
        if not (has_failed or self._has_failed):
            self._commit_all()
            self._finish()
            return
        self._mode = self._writing_process = None
        if self._replacement:
            self._replacement.discard()
        if self._replacement or any(self._pending.values()) or self._has_failed:
            _log.warning("%s was left unfinished, since the code that wrote to it failed", self._file.name)


@atexit.register
def _end_at_exit() -> None:
    with contextlib.ExitStack() as endings:  # An error in one doesn't stop the others.
        for db in reversed(dict.fromkeys([*_left_for_exit, *_writers])):
            if db._writing_process == os.getpid():
                endings.callback(db._end_with_script)


class Transaction:
    """Holds records in memory until `commit`, until the database is closed, or until nothing refers to it."""

    def __init__(self, db: DB) -> None:
        self._db, self._process, self._key = db, os.getpid(), object()
        self._pending = db._pending.setdefault(self._key, [])

    def __del__(self) -> None:
        db = self._db
        if db._mode is None or self._process != os.getpid() or not (dropper := sys._getframe().f_back):
            return  # Its records stay with the database.
        del db._pending[self._key]
        if is_dropping_an_error(dropper):
            db._has_failed = db._mode is Mode.new
        else:
            db._commit(self._pending)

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
