"""Indexes: their numbering, their limits, and their files."""

import threading

import numpy as np
import pytest
from calls import apply

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.ops._library.storage.objects import from_saved, to_saved
from netbrew.proto import FormatError

KEYS = {
    "Int": np.int32([7, -3, 2**31 - 1, 0]),
    "Long": np.int64([7, -3, 2**60 + 1, 2**60]),
    "String": np.array([b"ale", b"", b"\xff\0", b"\xff"], object),
}
each_kind = pytest.mark.parametrize("kind", KEYS)


@each_kind
def test_keys_are_numbered_as_they_come_until_it_is_frozen(kind):
    keys, index = KEYS[kind], apply(f"{kind}IndexCreate")
    assert apply("IndexSize", index) == 1
    found = apply("IndexGet", index, keys[[[1, 0], [1, 2]]])
    assert (found.dtype, found.tolist()) == (np.int64, [[1, 2], [1, 3]])
    apply("IndexFreeze", index)
    assert apply("IndexGet", index, keys).tolist() == [2, 1, 3, 0]
    stored = apply("IndexStore", index)
    assert (stored.dtype, stored.tolist(), apply("IndexSize", index)) == (keys.dtype, keys[[1, 0, 2]].tolist(), 4)


@each_kind
def test_loading_replaces_the_keys(kind):
    keys, index = KEYS[kind], apply(f"{kind}IndexCreate")
    apply("IndexGet", index, keys[::-1])
    apply("IndexLoad", index, keys[:3], skip_first_entry=1)
    assert apply("IndexGet", index, keys).tolist() == [3, 1, 2, 4]


@pytest.mark.parametrize(
    ("type", "keys", "says"),
    [
        ("IndexGet", np.int32([5, 6, 7]), "2 new keys.*max_elements=3"),
        ("IndexGet", np.int64([5]), "is int64, but the index is for int32"),
        ("IndexLoad", np.int32([1, 2, 1]), "key 1 more than once"),
        ("IndexLoad", np.int32([1, 2, 3, 4]), "max_elements=3"),
    ],
)
def test_a_refusal_leaves_the_index_as_it_was(type, keys, says):
    index = apply("IntIndexCreate", max_elements=3)
    apply("IndexGet", index, np.int32([5]))
    with pytest.raises(ops.NetError, match=f"{type}.*{says}"):
        apply(type, index, keys)
    assert apply("IndexGet", index, np.int32([9, 5])).tolist() == [2, 1]


def test_threads_agree_on_the_numbers():
    index, found = apply("LongIndexCreate"), {}

    def number(seed):
        keys = np.random.default_rng(seed).permutation(2000)
        found[seed] = np.concatenate([apply("IndexGet", index, part) for part in np.split(keys, 50)])[np.argsort(keys)]

    threads = [threading.Thread(target=number, args=[seed]) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found[0].tolist() == found[1].tolist() == found[2].tolist()
    assert sorted(found[0]) == list(range(1, 2001))


@each_kind
@pytest.mark.parametrize(("count", "frozen"), [(0, False), (2, False), (2, True)])
def test_an_index_survives_a_checkpoint(kind, count, frozen, tmp_path):
    file = {"db": str(tmp_path / "saved"), "db_type": "minidb", "absolute_path": 1}
    net = core.Net("saving")
    getattr(net, f"{kind}IndexCreate")([], "index", max_elements=5)
    net.IndexGet(["index", "keys"], "ids")
    if frozen:
        net.IndexFreeze("index", "index")
    net.Save("index", [], **file)
    workspace.FeedBlob("keys", KEYS[kind][:count])
    workspace.RunNetOnce(net)

    workspace.ResetWorkspace()
    net = core.Net("loading")
    net.IndexGet([net.Load([], "index", **file), "keys"], "ids")
    workspace.FeedBlob("keys", KEYS[kind][::-1])
    workspace.RunNetOnce(net)
    wanted = [0, 0, 2, 1] if frozen else [3, 4, 2, 1] if count else [1, 2, 3, 4]
    assert workspace.FetchBlob("ids").tolist() == wanted


def test_the_saved_form_is_caffe2s():
    saved = to_saved("index", apply("IndexFreeze", apply("IntIndexCreate", max_elements=9)))
    assert (saved.type, saved.content) == ("std::unique_ptr<caffe2::IndexBase>", b"9 1")
    saved.content = b"nine"
    with pytest.raises(FormatError, match="damaged"):
        from_saved(saved)


def test_words_train_an_embedding_as_the_index_grows():
    init_net, net = core.Net("init"), core.Net("train")
    index, table = init_net.StringIndexCreate([], "index"), init_net.ConstantFill([], "table", shape=[4, 2], value=1.0)
    loss = net.SumElements(net.Gather([table, net.IndexGet([index, "words"])]))
    ids, rows = net.AddGradientOperators([loss])[table]
    one = net.ConstantFill([], shape=[1], value=1.0)
    net.ScatterWeightedSum([table, one, ids, rows, one], table)
    workspace.RunNetOnce(init_net)
    workspace.FeedBlob("words", np.array([b"ale"], object))
    workspace.CreateNet(net)
    for words in [b"ale"], [b"stout"], [b"ale", b"mild", b"ale"]:
        workspace.FeedBlob("words", np.array(words, object))
        workspace.RunNet(net)
    assert workspace.FetchBlob("table")[:, 0].tolist() == [1, 4, 2, 2]
