import struct

import pytest

from netbrew.proto import FormatError
from netbrew.proto.minidb import read_minidb, write_minidb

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
