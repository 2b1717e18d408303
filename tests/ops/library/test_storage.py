import gc
import os
import sys
from pathlib import Path

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.ops._library.storage import lmdb_files
from netbrew.proto import caffe2_pb2, numpy_to_tensor
from netbrew.proto.blobs import blob_to_records
from netbrew.proto.minidb import read_minidb, write_minidb

each_db_type = pytest.mark.parametrize("db_type", core.C.registered_dbs())
VALUES = {
    "weights": np.arange(12, dtype=np.float32).reshape(3, 4),
    "tower/step": np.array([2**40 + 5]),
    "half": np.float16([0.1, -2]),
    "words": np.array([b"ale", b"", b"\xff"], object),
    "flag": np.array(True),
    "empty": np.zeros((0, 2)),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(op_type, inputs, outputs=(), **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **{"db_type": "minidb", **arguments}))


def save(db, values, **arguments):
    for name, value in values.items():
        workspace.FeedBlob(name, value)
    run("Save", list(values), db=db, **arguments)
    workspace.ResetWorkspace()


def contents():
    return {name: workspace.FetchBlob(name).tolist() for name in workspace.Blobs()}


def example(*arrays):
    return caffe2_pb2.TensorProtos(protos=[numpy_to_tensor(array) for array in arrays]).SerializeToString()


def write_records(path, db_type, records, mode=core.C.Mode.new):
    db = core.C.create_db(db_type, path, mode)
    transaction = db.new_transaction()
    for key, value in records:
        transaction.put(key, value)
    db.close()


def read_records(path, db_type):
    cursor, records = core.C.create_db(db_type, path, core.C.Mode.read).new_cursor(), []
    while cursor.valid():
        records.append((cursor.key(), cursor.value()))
        cursor.next()
    return records


def open_numbers(db_type, count, **shard):
    write_records(db_type, db_type, [(f"{n:03}", example(np.float32([n, -n]), np.int32(n))) for n in range(count)])
    run("CreateDB", [], "reader", db=db_type, db_type=db_type, **shard)


def next_batch(size):
    workspace.RunOperatorOnce(core.CreateOperator("TensorProtosDBInput", "reader", ["pair", "number"], batch_size=size))
    return workspace.FetchBlob("number").tolist()


@each_db_type
def test_every_kind_of_blob_comes_back(db_type):
    save("saved", VALUES | {"text": "café"}, db_type=db_type, chunk_size=1)
    run("Load", [], db="saved", db_type=db_type, load_all=1)
    assert sorted(workspace.Blobs()) == sorted([*VALUES, "text"])
    assert workspace.FetchBlob("text") == "café".encode()
    for name, value in VALUES.items():
        np.testing.assert_array_equal(workspace.FetchBlob(name), value, strict=True)


@pytest.mark.parametrize(
    ("saving", "outputs", "loading", "expected"),
    [
        ({"strip_prefix": "gpu_0/"}, [], {"load_all": 1}, {"a": 1, "b": 2}),
        ({"blob_name_overrides": ["p", "q"]}, ["q"], {}, {"q": 2}),
        ({}, [], {"load_all": 1, "strip_prefix": "gpu_0/", "add_prefix": "z/"}, {"z/a": 1, "z/b": 2}),
        ({}, ["b", "again"], {"source_blob_names": ["gpu_0/a", "gpu_0/a"]}, {"b": 1, "again": 1}),
        ({}, ["gpu_0/a"], {"load_all": 1}, {"gpu_0/a": 1, "x/gpu_0/b": 2}),
    ],
)
def test_names_may_change_on_the_way(saving, outputs, loading, expected):
    save("saved", {"gpu_0/a": 1, "x/gpu_0/b": 2}, **saving)
    run("Load", [], outputs, db="saved", **loading)
    assert contents() == expected


def test_several_databases_and_incomplete_loads():
    save("one", {"a": 1})
    save("two", {"b": 2})
    workspace.FeedBlob("c", 3)
    run("Load", [], ["b", "c", "a"], dbs=["one", "two"], allow_incomplete=1)
    assert contents() == {"a": 1, "b": 2, "c": 3}
    with pytest.raises(ops.NetError, match=r'"a" is in .* more than once'):
        run("Load", [], ["a"], dbs=["one", "one"])


def test_options_choose_chunks_and_bfloat16_by_name():
    rule = {"blob_name_regex": "s.*", "chunk_size": 1, "float_format": "FLOAT_BFLOAT16"}
    value = np.float32([1.001, 2])
    save("saved", {"small": value, "exact": value}, options=caffe2_pb2.SerializationOptions(options=[rule]))
    assert [key for key, _ in read_minidb("saved")] == ["small#%0", "small#%1", "exact#%0"]
    run("Load", [], db="saved", load_all=1)
    assert contents() == {"small": [1, 2], "exact": value.tolist()}


@each_db_type
def test_relative_paths_start_at_the_root_folder(db_type):
    workspace.ResetWorkspace("root")
    save("inside", {"a": 1}, db_type=db_type)
    save("outside", {"a": 1}, db_type=db_type, absolute_path=1)
    assert (os.listdir("root"), sorted(os.listdir())) == (["inside"], ["outside", "root"])
    for name, absolute, expected in [("inside", 0, True), ("outside", 0, False), ("outside", 1, True)]:
        run("DBExists", [], "found", db_name=name, db_type=db_type, absolute_path=absolute)
        assert workspace.FetchBlob("found").tolist() is expected


@each_db_type
def test_a_failed_save_leaves_the_old_database(db_type):
    save("saved", {"a": 1}, db_type=db_type)
    workspace.FeedBlob("a", 2)
    workspace.Workspace.current.create_blob("odd").set(object())
    with pytest.raises(ops.NetError, match='"odd" can\'t be saved'):
        run("Save", ["a", "odd"], db="saved", db_type=db_type)
    run("Load", [], ["a"], db="saved", db_type=db_type)
    assert (workspace.FetchBlob("a"), os.listdir()) == (1, ["saved"])


@pytest.mark.parametrize(
    ("damage", "outputs", "says"),
    [
        (lambda: None, ["a", "weight"], r'no blob "weight" in .*saved(.|\n)*"weights"'),
        (lambda: os.truncate("saved", os.path.getsize("saved") - 1), [], "cut off"),
        (lambda: write_minidb("saved", list(read_minidb("saved"))[:-1]), [], r'"weights".* is missing'),
        (lambda: os.remove("minidb"), [], "No such file.*minidb"),
        (lambda: os.remove("saved"), ["a"], "No such file.*saved"),
    ],
)
def test_a_failed_load_changes_no_blob(damage, outputs, says):
    open_numbers("minidb", 1)
    workspace.FeedBlob("a", 1)
    workspace.FeedBlob("weights", VALUES["weights"])
    run("Save", ["a", "reader", "weights"], db="saved", chunk_size=5)
    workspace.ResetWorkspace()
    damage()
    workspace.FeedBlob("a", 7)
    with pytest.raises(ops.NetError, match=says):
        run("Load", [], outputs, db="saved", load_all=1)
    assert contents() == {"a": 7}


def test_a_mutex_and_unknown_kinds_survive_saving_a_whole_workspace():
    unknown = caffe2_pb2.BlobProto(name="index", type="Index<int>", content=b"abc")
    write_minidb("old", blob_to_records("index", unknown))
    run("Load", [], ["index"], db="old")
    workspace.RunOperatorOnce(core.CreateOperator("CreateMutex", [], "mutex"))
    workspace.FeedBlob("count", [4])
    run("Save", workspace.Blobs(), db="saved")
    workspace.ResetWorkspace()
    run("Load", [], db="saved", load_all=1)
    workspace.RunOperatorOnce(core.CreateOperator("AtomicIter", ["mutex", "count"], "count"))
    assert not workspace.FetchBlob("mutex").locked()
    assert (workspace.FetchBlob("count"), workspace.FetchBlob("index")) == ([5], unknown)


def test_checkpoint_saves_every_so_often():
    net = core.Net("counting")
    net.Checkpoint([net.Iter("step", "step"), "a"], [], db="100%%_%03lld", db_type="minidb", every=2)
    workspace.FeedBlob("step", [0])
    workspace.FeedBlob("a", 7)
    workspace.CreateNet(net)
    workspace.RunNet(net, 5)
    assert sorted(os.listdir()) == ["100%_002", "100%_004"]
    run("Load", [], db="100%_002", load_all=1)
    assert contents() == {"step": [2], "a": 7}


@each_db_type
@settings(max_examples=20)
@given(st.integers(3, 7), st.integers(1, 3), st.integers(0, 2), st.integers(1, 9))
@pytest.mark.replaces_open_files
def test_a_reader_wraps_shards_and_resumes(db_type, count, num_shards, shard_id, first):
    shard_id %= num_shards
    expected = list(range(shard_id, count, num_shards)) * 20
    open_numbers(db_type, count, num_shards=num_shards, shard_id=shard_id)
    assert next_batch(first) == expected[:first]
    run("Save", ["reader"], db="saved")
    workspace.ResetWorkspace()
    run("Load", [], ["reader"], db="saved")
    assert next_batch(0) == expected[first]
    assert next_batch(8) == expected[first + 1 : first + 9]
    assert workspace.FetchBlob("pair").tolist() == [[n, -n] for n in expected[first + 1 : first + 9]]


def test_a_reader_saved_with_only_a_key_resumes_there():
    open_numbers("lmdb", 5)
    content = caffe2_pb2.DBReaderProto(source="lmdb", db_type="lmdb", key="003").SerializeToString()
    write_minidb("saved", blob_to_records("reader", caffe2_pb2.BlobProto(type="DBReader", content=content)))
    run("Load", [], ["reader"], db="saved")
    assert next_batch(3) == [3, 4, 0]


@pytest.mark.parametrize(
    ("records", "says"),
    [
        ([], "has no record"),
        ([("a", example(0, 0)), ("b", example([0, 0], 0))], r'"pair" is int64 \(\) in record "a", but int64 \(2,\)'),
        ([("a", example(0))], 'record "a" has 1 tensors, but there are 2 outputs'),
        ([("a", b"\xff\xff")], 'record "a" is not a valid TensorProtos'),
    ],
)
def test_bad_examples_are_named(records, says):
    write_records("examples", "minidb", records)
    run("CreateDB", [], "reader", db="examples")
    with pytest.raises(ops.DataError, match=says):
        next_batch(2)


@each_db_type
def test_transactions_replace_append_and_commit_when_dropped(db_type):
    write_records("db", db_type, [("old", b"0")])
    db = core.C.create_db(db_type, "db", core.C.Mode.new)
    transaction = db.new_transaction()
    transaction.put("a", b"1")
    assert read_records("db", db_type) == [(b"old", b"0")]
    transaction.commit()
    transaction.put(b"b\xff", "2")
    with pytest.raises(ValueError, match="non-empty"):
        transaction.put("c", b"")
    del transaction
    gc.collect()
    write_records("db", db_type, [("c", b"3")], core.C.Mode.write)
    assert read_records("db", db_type) == [(b"a", b"1"), (b"b\xff", b"2"), (b"c", b"3")]
    db.close()
    with pytest.raises(ops.OperatorError, match="closed"):
        db.new_transaction()
    with pytest.raises(ops.OperatorError, match=f"no {db_type} at absent"):
        core.C.create_db(db_type, "absent", core.C.Mode.read)


def test_an_lmdb_from_elsewhere_is_read_in_blocks_beside_another_reader(monkeypatch):
    monkeypatch.setattr(lmdb_files, "_BLOCK_BYTES", 10)
    records = [(b"%02d" % n, b"value") for n in range(9)]
    with lmdb.open("db") as environment, environment.begin(write=True) as transaction:
        transaction.cursor().putmulti(records)
    run("CreateDB", [], "reader", db="db", db_type="lmdb")
    assert read_records("db", "lmdb") == records


def test_an_lmdb_grows_and_is_refused_when_cut_off():
    records = [(b"%02d" % n, bytes(1 << 20)) for n in range(12)]
    write_records("db", "lmdb", records)
    assert read_records("db", "lmdb") == records
    os.truncate(Path("db", "data.mdb"), 1 << 20)
    with pytest.raises(ops.NetError, match=r"data\.mdb is cut off"):
        run("CreateDB", [], "reader", db="db", db_type="lmdb")


def test_without_the_lmdb_package_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(ops.OperatorError, match=r'pip install "\.\[lmdb\]"'):
        run("CreateDB", [], "reader", db="db", db_type="lmdb")


@each_db_type
def test_a_cursor_can_go_back_only_to_the_first_record(db_type):
    write_records("records", db_type, [("a", "1"), ("b", "2")])
    cursor = core.C.create_db(db_type, "records", core.C.Mode.read).new_cursor()
    cursor.next()
    cursor.seek_to_first()
    assert cursor.key() == b"a" and not cursor.supports_seek()
