import io
import os
import stat

import pytest

from netbrew.proto import atomic_write
from netbrew.proto.atomic import atomic_writes


def test_a_failure_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_links_and_permissions_are_kept(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch()
    path.chmod(0o440)
    link.symlink_to("file")
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o440


def test_a_new_file_gets_the_usual_permissions_and_may_be_wrapped(tmp_path):
    (tmp_path / "usual").touch()
    with atomic_write(str(tmp_path / "file")) as file, io.TextIOWrapper(file, encoding="utf-8") as text:
        text.write("new")
    assert (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_errors_name_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/net\.pb"), atomic_write(tmp_path / "absent" / "net.pb"):
        pass
    with pytest.raises(IsADirectoryError), atomic_write(tmp_path):
        pass


def test_a_pipe_is_written_to_rather_than_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as file:
            file.write(b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


def test_files_that_belong_together_stay_old_if_one_cannot_be_finished(tmp_path):
    paths = tmp_path / "first", tmp_path / "second"
    with atomic_writes(*paths) as files:
        for file in files:
            file.write(b"old")
    with pytest.raises(ValueError, match="closed file"), atomic_writes(*paths) as files:
        files[1].write(b"new")
        files[0].close()
    assert [path.read_bytes() for path in sorted(tmp_path.iterdir())] == [b"old", b"old"]
