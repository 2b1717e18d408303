import os
import signal
import struct

import pytest
from processes import finished, forked, kill

from netbrew.proto import FormatError, minidb
from netbrew.proto.minidb import append_minidb, read_minidb, write_minidb

RECORDS = [("b", b"one"), ("aa", b"\0")]
FIRST, SECOND = b"\1\0\0\0\3\0\0\0bone", b"\2\0\0\0\1\0\0\0aa\0"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.minidb"


def test_the_layout_and_the_order(path):
    write_minidb(path, iter(RECORDS))
    assert path.read_bytes() == FIRST + SECOND
    assert list(read_minidb(path)) == RECORDS


def test_no_records(path):
    write_minidb(path, [])
    assert list(read_minidb(path)) == []


def test_any_key_survives_copying_a_file_onto_itself(path):
    write_minidb(path, [(b"\xff\0", b"v"), ("é", b"v")])
    before = path.read_bytes()
    write_minidb(path, read_minidb(path))
    assert path.read_bytes() == before


@pytest.mark.parametrize("length", range(1, len(SECOND)))
def test_a_cut_is_found_when_the_reader_reaches_it(path, length):
    path.write_bytes(FIRST + SECOND[:length])
    records = read_minidb(path)
    assert next(records) == RECORDS[0]
    with pytest.raises(FormatError, match=r"data\.minidb.*byte 12 is cut off"):
        next(records)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack("<ii", 2**31 - 1, 2**31 - 1), "cut off"),
        (struct.pack("<ii", 1, -1) + b"key", "lengths 1 and -1"),
        (bytes(64), "not a minidb"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_other_files_are_refused(path, data, cause):
    path.write_bytes(data)
    with pytest.raises(FormatError, match=cause):
        list(read_minidb(path))


@pytest.mark.parametrize("record", [("", b"v"), ("k", b""), ("k", "text"), (1, b"v")])
def test_a_bad_record_leaves_the_old_file(path, record):
    path.write_bytes(FIRST)
    with pytest.raises((TypeError, ValueError), match=r"data\.minidb"):
        write_minidb(path, [RECORDS[1], record])
    assert path.read_bytes() == FIRST


def test_appending_gives_a_plain_minidb(path):
    for record in RECORDS:
        append_minidb(path, [record])
    assert path.read_bytes() == FIRST + SECOND


@pytest.mark.posix
def test_a_killed_append_is_not_read_and_the_next_one_removes_it(path):
    def killed_before_the_commit():
        os.fsync = kill
        append_minidb(path, [("lost", bytes(100_000))] * 3)

    path.write_bytes(FIRST)
    assert finished(forked(killed_before_the_commit)) == -signal.SIGKILL
    assert path.stat().st_size > 300_000 and list(read_minidb(path)) == RECORDS[:1]
    append_minidb(path, RECORDS[1:])
    assert path.read_bytes() == FIRST + SECOND and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("reaction", [signal.SIG_IGN, signal.SIG_DFL], ids=["error", "kill"])
@pytest.mark.posix
def test_an_append_that_runs_out_of_room_adds_all_or_nothing(path, reaction):
    import resource

    def append():
        signal.signal(signal.SIGXFSZ, reaction)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        append_minidb(path, RECORDS)

    for limit in range(10, 110, 9):  # noqa: B007
        path.write_bytes(FIRST)
        status = finished(forked(append))
        assert path.read_bytes() == (FIRST if status else FIRST + FIRST + SECOND)
    assert status == 0


@pytest.mark.posix
def test_a_reader_sees_whole_appends_of_several_writers(path):
    def append(key):
        for _ in range(30):
            append_minidb(path, [(key, key.encode() * 5000)] * 3)

    path.touch()
    children = {forked(lambda key=key: append(key)) for key in "ab"}
    while children:
        children = {child for child in children if not os.waitpid(child, os.WNOHANG)[0]}
        records = list(read_minidb(path))
        assert records == [(key, key.encode() * 5000) for key, _ in records[::3] for _ in range(3)]
    assert len(records) == 180


def test_an_append_does_not_read_the_old_records_again(path, monkeypatch):
    path.write_bytes(FIRST * 1000)
    append_minidb(path, RECORDS)
    reads, read_at = [], minidb.read_at
    monkeypatch.setattr(minidb, "read_at", lambda *arguments: reads.append(arguments) or read_at(*arguments))
    append_minidb(path, RECORDS)
    assert len(reads) < 5


def test_nothing_is_appended_to_a_file_that_is_cut_or_read_only(path):
    write_minidb(path, RECORDS[:1])
    path.write_bytes(FIRST + SECOND[:-1])
    with pytest.raises(FormatError, match="byte 12 is cut off"):
        append_minidb(path, RECORDS)
    path.write_bytes(SECOND + FIRST)  # Its records end elsewhere than those that this process wrote.
    append_minidb(path, RECORDS[:1])
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        append_minidb(path, RECORDS)
    assert path.read_bytes() == SECOND + FIRST + FIRST
