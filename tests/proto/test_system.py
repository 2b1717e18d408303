"""The promises on files and the facts on the machine, in ways that need no fork, so that they run on every system."""

import contextlib
import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from netbrew.proto import (
    INIT_FILE,
    PREDICT_FILE,
    LazyTensor,
    SafetensorsFile,
    _system,
    atomic_write,
    cache_folder,
    drafting_weights,
    file_name,
    memory_limit,
    open_to_read,
    read_file,
    read_net_file,
    real_path_within,
    usable_cores,
    usable_cpus,
    write_pair_files,
)
from netbrew.proto.atomic import atomic_read
from netbrew.proto.minidb import append_minidb, read_minidb

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="it is about Windows")

PRELUDE = """
import os, sys
from netbrew.proto import *
from netbrew.proto.minidb import append_minidb

def pause(*_):
    print(flush=True)
    sys.stdin.readline()
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def impatient(monkeypatch):
    if sys.platform == "win32":
        monkeypatch.setattr(_system._windows, "PATIENCE", 0.1)


@contextlib.contextmanager
def paused(code):
    """Another Python, which has run the code up to its call of `pause`. Closing its input lets it go on."""
    with subprocess.Popen(
        [sys.executable, "-c", PRELUDE + code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()


def write(path, data):
    with atomic_write(path) as file:
        file.write(data)


def save_pair(version, weights=None):
    """Both nets are the version, and then the name of the weights' file."""
    tensors = {"w": LazyTensor((3,), np.dtype(np.float32), lambda: np.full(3, weights, np.float32))}
    with drafting_weights(".", tensors) if weights else contextlib.nullcontext() as draft:
        name = os.path.basename(draft.target) if draft else ""
        write_pair_files(".", dict.fromkeys([INIT_FILE, PREDICT_FILE], version + name.encode()), lambda: True, draft)
    return name


def read_pair():
    return atomic_read(PREDICT_FILE, lambda: [read_net_file(name) for name in (INIT_FILE, PREDICT_FILE)])


def test_bytes_are_never_taken_for_text():
    write("naïve 文件", data := b"\r\n\n\x1a\r" * 3)
    append_minidb("db", [("k", data)])
    assert read_file("naïve 文件") == data and list(read_minidb("db")) == [("k", data)]


def test_a_killed_writer_leaves_the_old_file_and_its_draft_is_cleared_only_then():
    write("file", b"old")
    with paused("with atomic_write('file') as file: file.write(b'new'); file.flush(); pause()"):
        write("other", b"")
        assert len(os.listdir()) == 3
    assert read_file("file") == b"old"
    write("other", b"")
    assert sorted(os.listdir()) == ["file", "other"]


def test_an_append_waits_for_another_which_is_never_read_if_it_is_killed():
    append_minidb("db", [("first", b"1")])
    waiting = threading.Thread(target=append_minidb, args=("db", [("last", b"2")]))
    with paused("os.fsync = pause; append_minidb('db', [('lost', bytes(100_000))])"):
        waiting.start()
        waiting.join(0.2)
        assert waiting.is_alive() and list(read_minidb("db")) == [("first", b"1")]
    waiting.join()
    assert list(read_minidb("db")) == [("first", b"1"), ("last", b"2")]


def test_a_reader_beside_two_writers_sees_whole_pairs_and_whole_appends():
    code = """
pause()
for _ in range(20):
    write_pair_files(".", dict.fromkeys([INIT_FILE, PREDICT_FILE], KEY * 9000), lambda: True)
    append_minidb("db", [(KEY, KEY * 5000)] * 3)
"""
    save_pair(b"c" * 9000)
    Path("db").touch()
    with paused(code.replace("KEY", "b'a'")) as first, paused(code.replace("KEY", "b'b'")) as second:
        first.stdin.close(), second.stdin.close()
        while None in (first.poll(), second.poll()):
            assert read_pair() in ([key * 9000] * 2 for key in (b"a", b"b", b"c"))
            records = list(read_minidb("db"))
            assert records == [(key, key.encode() * 5000) for key, _ in records[::3] for _ in range(3)]
    assert (first.returncode, second.returncode, len(list(read_minidb("db")))) == (0, 0, 120)
    assert sorted(os.listdir()) == ["db", INIT_FILE, PREDICT_FILE]


def test_mapped_weights_outlast_saves_of_the_same_weights_and_of_others():
    name = save_pair(b"", weights=1)
    mapped = (file := SafetensorsFile.open(name))["w"].read()
    save_pair(b"", weights=1)
    save_pair(b"", weights=2)
    assert not os.path.exists(name) and file.is_intact()
    assert save_pair(b"", weights=1) == name and mapped.tolist() == [1, 1, 1]
    del mapped, file
    assert SafetensorsFile.open(name)["w"].read().tolist() == [1, 1, 1]
    assert sorted(os.listdir()) == [INIT_FILE, PREDICT_FILE, name]


def test_saving_again_mends_damaged_weights():
    data = read_file(name := save_pair(b"", weights=1))
    Path(name).write_bytes(data[:-1] + b"?")
    save_pair(b"", weights=1)
    assert read_file(name) == data


def test_a_file_is_replaced_once_its_reader_has_closed_it():
    write("file", b"old")
    with open("file", "rb") as reader:
        (closing := threading.Timer(0.2, reader.close)).start()
        write("file", b"new")
        closing.join()
    assert read_file("file") == b"new"


@pytest.mark.replaces_open_files
def test_a_reader_keeps_the_old_contents():
    write("file", b"old")
    with open_to_read("file") as reader:
        write("file", b"new")
        assert (reader.read(), read_file("file")) == (b"old", b"new")


@on_windows
def test_a_file_that_another_program_keeps_open_is_named_and_stays(impatient):
    write("file", b"old")
    with open("file", "rb"), pytest.raises(PermissionError, match=r"is open in this program or another.*file'"):
        write("file", b"new")
    assert read_file("file") == b"old" and os.listdir() == ["file"]


@on_windows
@pytest.mark.parametrize(("held", "expected"), [(PREDICT_FILE, b"old"), (INIT_FILE, b"new")])
def test_a_pair_stays_whole_if_one_of_its_files_is_kept_open(impatient, held, expected):
    save_pair(b"old")
    with open(held, "rb"), pytest.raises(PermissionError, match=held):
        save_pair(b"new")
    assert read_pair() == [expected] * 2 and sorted(os.listdir()) == [INIT_FILE, PREDICT_FILE]


@on_windows
def test_the_request_to_rename_under_readers_is_well_formed(monkeypatch):
    monkeypatch.setattr(_system._windows, "_RENAME_INFO_EX", 3)  # the older call, with the same layout, which Wine has
    write("draft", b"new"), write("文件", b"old")
    assert _system._windows._replace_open_file("draft", "文件")
    assert os.listdir() == ["文件"] and read_file("文件") == b"new"


def test_errors_of_opening_are_the_usual_ones():
    os.mkdir("folder")
    with pytest.raises(FileNotFoundError, match="absent"):
        read_file("absent")
    with pytest.raises(IsADirectoryError, match="folder"):
        read_file("folder")
    with pytest.raises(ValueError, match="null"):
        read_file("folder\0")


def test_paths_within_a_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path in "w", "sub/../w", "../model/w", str(folder / "w"):
        assert real_path_within(path, folder, start="model") == os.path.realpath(folder / "w")
    for path in "../w", "../model2/w", "/w", "w\0", str(tmp_path):
        assert real_path_within(path, folder, start="model") is None


@on_windows
def test_paths_in_the_spellings_of_windows(tmp_path):
    (folder := tmp_path / "model").mkdir()
    assert real_path_within(r"..\MODEL\w", folder, start="model")
    for path in r"..\w", r"sub\..\..\w", r"\w", "Q:w", r"Q:\w", "NUL":
        assert real_path_within(path, folder, start="model") is None


@on_windows
@pytest.mark.parametrize("path", [r"\\server\share\w", "//server/share/w", r"\\?\UNC\server\w", r"\??\UNC\server\w"])
def test_a_server_is_refused_without_being_asked(tmp_path, monkeypatch, path):
    asked = []
    monkeypatch.setattr(os.path, "realpath", lambda each: asked.append(each) or os.fspath(each))
    assert real_path_within(path, tmp_path) is None and asked == [tmp_path]


@pytest.mark.parametrize("text", ["scope/x.log", r"..\x.log", "C:x.log", "x:0.log", "aux.log", "what?.log"])
def test_any_text_names_a_file_in_the_folder(text):
    Path(name := file_name(text)).write_bytes(b"line")
    assert os.listdir() == [name] and os.path.isfile(name)


def test_a_closed_pipe_is_recognised():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb", buffering=0) as pipe, pytest.raises(OSError) as caught:
        pipe.write(b"line")
    assert _system.is_closed_pipe(caught.value)
    assert not _system.is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "file"))


@pytest.mark.parametrize(("system", "place"), [("linux", ".cache"), ("darwin", "Library/Caches"), ("win32", "local")])
def test_the_cache_is_where_each_system_keeps_those(tmp_path, monkeypatch, system, place):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "local"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        assert cache_folder() == tmp_path / place / "netbrew"
        patch.setenv("XDG_CACHE_HOME", "chosen")
        assert cache_folder() == Path("chosen", "netbrew")


def test_this_machine_has_cores_and_memory():
    assert 1 <= usable_cores() <= len(usable_cpus()) <= os.cpu_count()
    assert 2**28 < memory_limit() < 2**46
