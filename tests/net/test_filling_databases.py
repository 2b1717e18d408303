"""A script that ends well gets its new database, however it lets go of it. One that fails leaves the old one."""

import os
import subprocess
import sys
import textwrap

import pytest
from processes import finished, forked, kill

from netbrew import ops
from netbrew.net import core
from netbrew.ops._library.storage.database import Database

each_db_type = pytest.mark.parametrize("db_type", core.C.registered_dbs())
OLD, NEW = [("old", b"0")], [("a", b"1"), ("b", b"2")]
FILL = """\
db = core.C.create_db(DB_TYPE, PATH, MODE)
transaction = db.new_transaction()
transaction.put("a", "1")
transaction.commit()
transaction.put("b", "2")
"""
INDENTED = textwrap.indent(FILL, "    ")
ENDINGS = {
    "close": (FILL + "db.close()", NEW),
    "del": (FILL + "del transaction; del db; os._exit(0)", NEW),
    "del, the other way": (FILL + "del db; del transaction; os._exit(0)", NEW),
    "the end": (FILL, NEW),
    "return": (f"def main():\n{INDENTED}main(); os._exit(0)", NEW),
    "status 0": (FILL + "sys.exit(0)", NEW),
    "status 0 in a function": (f"def main():\n{INDENTED}    sys.exit()\nmain()", NEW),
    "close in a handler": (FILL + "try: next(iter([]))\nexcept StopIteration: db.close()", NEW),
    "all in a handler": (f"try: 1 / 0\nexcept ArithmeticError:\n{INDENTED}    db.close(); os._exit(0)", NEW),
    "an error after close": (FILL + "db.close(); 1 / 0", NEW),
    "a child's exit": (FILL + "os.fork() or sys.exit(1)\nos.wait()", NEW),
    "close at the end of the data": (FILL + "try: next(iter([]))\nexcept StopIteration: db.close()\n1 / 0", NEW),
    "exit": (FILL + "exit(0)", NEW),
    "an unknown status, with all committed": (FILL + "transaction.commit(); raise SystemExit", NEW),
    "an error": (FILL + "1 / 0", OLD),
    "an error after a child's end": (FILL + "os.fork() or sys.exit(0)\nos.wait(); 1 / 0", OLD),
    "an error in a function": (f"def main():\n{INDENTED}    1 / 0\nmain()", OLD),
    "Ctrl-C": (FILL + "raise KeyboardInterrupt", OLD),
    "status 1": (FILL + "sys.exit(1)", OLD),
    "SystemExit in a function": (f"def main():\n{INDENTED}    raise SystemExit('bad')\nmain()", OLD),
    "close in finally": (FILL + "try: 1 / 0\nfinally: db.close()", OLD),
    "del in finally": (FILL + "try: 1 / 0\nfinally: del transaction, db", OLD),
    "caught": (f"def main():\n{INDENTED}    1 / 0\ntry: main()\nexcept Exception: pass", OLD),
    "caught by name": (f"def main():\n{INDENTED}    1 / 0\ntry: main()\nexcept Exception as error: pass", OLD),
    "an error before the first transaction": (FILL.splitlines()[0] + "\ntry: 1 / 0\nfinally: db.close()", OLD),
    "an error in a generator's reader": (f"def rows():\n{INDENTED}    yield\nfor _ in rows(): 1 / 0", OLD),
    "an error that is kept": (
        f"def main():\n{INDENTED}    1 / 0\nerrors = []\ntry: main()\nexcept Exception as error: errors.append(error)\n"
        "errors.clear(); sys.exit(1)",
        OLD,
    ),
    "reading in a handler": (
        FILL + "try: 1 / 0\nfinally: core.C.create_db(DB_TYPE, PATH, core.C.Mode.read).new_cursor()",
        OLD,
    ),
    "an error in a thread": (f"def main():\n{INDENTED}    1 / 0\nthreading.Thread(target=main).start()", OLD),
}

# Importing takes most of a script's time. So one process forks, and each child goes on as a script of its own.
SCRIPTS = """
import os, sys, threading
from netbrew.net import core
for DB_TYPE, PATH, mode, code in {cases!r}:
    MODE = core.C.Mode[mode]
    if not os.fork():
        exec(code)
        break
    os.wait()
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(db_type, path="db"):
    return list(Database(db_type, path).read())


@pytest.mark.posix
def test_how_a_script_ends_decides_what_is_kept(tmp_path):
    cases = [("minidb", name, "new", code) for name, (code, _) in ENDINGS.items()]
    expected = {name: found for name, (_, found) in ENDINGS.items()}
    for name in "the end", "an error":
        cases += [
            ("lmdb", f"{name}, lmdb", "new", ENDINGS[name][0]),
            ("minidb", f"{name}, write", "write", ENDINGS[name][0]),
        ]
        expected[f"{name}, lmdb"] = expected[name]
    expected |= {"the end, write": OLD + NEW, "an error, write": OLD + NEW[:1]}
    for db_type, path, *_ in cases:
        Database(db_type, path).write(OLD)
    done = subprocess.run([sys.executable, "-c", SCRIPTS.format(cases=cases)], capture_output=True, text=True)
    assert {path: records(db_type, path) for db_type, path, *_ in cases} == expected, done.stderr
    assert records("minidb", "an unknown status, with all committed.old") == OLD
    assert "status 1 was left unfinished" in done.stderr and "Exception ignored" not in done.stderr
    assert not list(tmp_path.rglob(".netbrew*"))


def filling(db_type):
    db = core.C.create_db(db_type, "db", core.C.Mode.new)
    for key, value in NEW:
        db.new_transaction().put(key, value)
    return db


@each_db_type
@pytest.mark.parametrize("old", [OLD, None], ids=["over an old one", "the first"])
@pytest.mark.posix
def test_a_kill_leaves_the_old_database_or_else_what_was_committed(db_type, old, tmp_path):
    if old:
        Database(db_type, "db").write(old)
    finished(forked(lambda: kill(filling(db_type))))
    assert records(db_type) == (old or NEW)
    filling(db_type).close()
    assert records(db_type) == NEW and not list(tmp_path.rglob(".netbrew*"))


@each_db_type
def test_a_process_reads_its_own_commits(db_type):
    Database(db_type, "db").write(OLD)
    db = filling(db_type)
    assert records(db_type) == NEW
    db.new_transaction().put("c", "3")
    db.close()
    assert records(db_type) == [*NEW, ("c", b"3")]


def test_nothing_follows_a_failed_commit_of_a_new_database():
    Database("lmdb", "db").write(OLD)
    transaction = (db := filling("lmdb")).new_transaction()
    transaction.put("k" * 512, "too long")
    with pytest.raises(ValueError, match="511 bytes"):
        transaction.commit()
    with pytest.raises(ops.OperatorError, match="closed"):
        transaction.put("c", "3")
    db.close()
    assert records("lmdb") == OLD and os.listdir("db") == ["data.mdb"]


@each_db_type
@pytest.mark.parametrize("append", [False, True])
def test_a_read_only_database_is_refused(db_type, append):
    (database := Database(db_type, "db")).write(OLD)
    os.chmod(database.file, 0o444)
    with pytest.raises(PermissionError, match="read-only"):
        database.write(NEW, append)
    assert records(db_type) == OLD
