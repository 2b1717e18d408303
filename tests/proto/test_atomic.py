import io
import os
import stat
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
from processes import finished, forked, kill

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


@pytest.mark.posix
def test_links_and_permissions_are_kept(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch()
    path.chmod(0o640)
    link.symlink_to("file")
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_new_file_gets_the_usual_permissions_and_may_be_wrapped(tmp_path):
    (tmp_path / "usual").touch()
    with atomic_write(str(tmp_path / "file")) as file, io.TextIOWrapper(file, encoding="utf-8") as text:
        text.write("new")
    assert (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_errors_name_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.+net\.pb"), atomic_write(tmp_path / "absent" / "net.pb"):
        pass
    with pytest.raises((IsADirectoryError, PermissionError), match=tmp_path.name), atomic_write(tmp_path):
        pass


@pytest.mark.posix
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
        files[0].write(b"new")
    assert [path.read_bytes() for path in sorted(tmp_path.iterdir())] == [b"old", b"old"]


def write(path, data=b"new"):
    with atomic_write(path) as file:
        file.write(data)


def test_a_read_only_file_is_refused(tmp_path):
    write(path := tmp_path / "file", b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*file"):
        write(path)
    with pytest.raises(PermissionError, match="read-only"), atomic_writes(tmp_path / "other", path):
        pass
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can act as other users")
@pytest.mark.parametrize(
    ("user", "groups", "mode", "expected"),
    [
        (0, [], 0o640, (b"new", 1234, 2345)),
        (77, [2345], 0o660, (b"new", 77, 2345)),
        (77, [], 0o666, (b"new", 77, 77)),
        (77, [], 0o644, (b"old", 1234, 2345)),
    ],
)
@pytest.mark.posix
def test_the_owner_and_the_group_are_kept_where_that_is_allowed(tmp_path, user, groups, mode, expected):
    write(path := tmp_path / "file", b"old")
    os.chown(path, 1234, 2345), path.chmod(mode), tmp_path.chmod(0o777)

    def write_as_user():
        os.chroot(tmp_path)  # pytest's folders above it are root's alone
        os.setgroups(groups), os.setgid(user), os.setuid(user)
        write("/file")

    finished(forked(write_as_user))
    assert (path.read_bytes(), path.stat().st_uid, path.stat().st_gid) == expected
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.posix
def test_a_dead_writers_draft_is_cleared_and_a_live_ones_is_not(tmp_path):
    def killed_while_writing():
        with atomic_write(tmp_path / "dead"):
            kill()

    (tmp_path / ".netbrew-notes.tmp").touch()
    with atomic_write(tmp_path / "live") as file:
        file.write(b"live")
        finished(forked(killed_while_writing))
        assert len(os.listdir(tmp_path)) == 3
        write(tmp_path / "other")
        assert len(os.listdir(tmp_path)) == 3
    assert sorted(os.listdir(tmp_path)) == [".netbrew-notes.tmp", "live", "other"]
    assert (tmp_path / "live").read_bytes() == b"live"


@pytest.mark.posix
def test_a_child_that_outlives_its_parent_holds_none_of_its_locks(tmp_path):
    (release, released), (started, starting) = os.pipe(), os.pipe()

    def parent():
        with atomic_write(tmp_path / "dead"):
            forked(lambda: (os.close(released), os.write(starting, b"."), os.read(release, 1)))
            kill()

    finished(forked(parent))
    os.read(started, 1)
    write(tmp_path / "other")
    found = os.listdir(tmp_path)
    for end in released, release, started, starting:
        os.close(end)
    assert found == ["other"]


def test_writers_of_a_set_take_turns_and_one_thread_never_waits_for_itself(tmp_path):
    def write_both(data, bridge):
        with atomic_writes(tmp_path / "main", tmp_path / "part", bridge=bridge) as files:
            for file in files:
                file.write(data)

    def within_the_first():
        with pytest.raises(OSError, match="already writing"):
            write_both(b"nested", nullcontext)
        second.start()
        second.join(0.05)
        assert second.is_alive()
        return nullcontext()

    second = threading.Thread(target=write_both, args=(b"second", nullcontext))
    write_both(b"first", within_the_first)
    second.join()
    assert list(map(Path.read_bytes, tmp_path.iterdir())) == [b"second", b"second"]
