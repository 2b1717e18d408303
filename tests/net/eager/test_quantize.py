"""`eager.quantize` and `netbrew quantize`."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from netbrew import ops
from netbrew.net import eager, pair, workspace
from netbrew.net._cli import main
from netbrew.ops import DataError
from netbrew.proto import save_net

PIXELS, LABELS = load_digits(return_X_y=True)
IMAGES = (PIXELS.reshape(-1, 1, 8, 8) / 16).astype(np.float32)
TRAINED = 1200  # the other images are held out


@pytest.fixture(scope="module")
def digits():
    ops.set_seed(0)
    model = eager.Sequential(
        stem=eager.Sequential(eager.Conv(1, 16, 3, pad=1, bias=False), eager.BatchNorm(16), eager.ops.Relu),
        body=eager.Sequential(eager.Conv(16, 32, 3, stride=2, pad=1), eager.ops.Relu, eager.Dropout(0.1)),
        flatten=eager.ops.Flatten,
        scores=eager.Linear(32 * 4 * 4, 10),
    )
    optimizer = eager.Adam(model, 0.005)
    for batch in np.random.default_rng(0).integers(TRAINED, size=(200, 32)):
        optimizer.zero_grad()
        eager.cross_entropy(model(IMAGES[batch]), LABELS[batch]).backward()
        optimizer.step()
    return model


def accuracy(module):
    return np.mean(module(IMAGES[TRAINED:]).numpy().argmax(1) == LABELS[TRAINED:])


def weight_bytes(module):
    return sum(array.nbytes for array in module.state_dict().values())


@pytest.mark.parametrize("per_channel", [False, True])
def test_digits_lose_at_most_a_point_and_shrink_to_30_percent(digits, per_channel):
    quantized = eager.quantize(digits, np.split(IMAGES[:256], 4), per_channel=per_channel)
    assert accuracy(digits.eval()) > 0.9
    assert accuracy(quantized) >= accuracy(digits) - 0.01
    assert weight_bytes(quantized) == quantized.report.bytes <= 0.3 * weight_bytes(digits)
    assert eager.trace(quantized, IMAGES[:1])[0].ByteSize() <= 0.3 * eager.trace(digits, IMAGES[:1])[0].ByteSize()


def test_the_trace_gives_what_the_module_does_at_any_batch_size(digits):
    quantized = eager.quantize(digits, eager.Tensor(IMAGES[:64]))
    init_net, net = eager.trace(quantized, IMAGES[:2])
    assert [op.type for op in net.op].count("Int8ConvRelu") == 2 and not quantized.parameters()
    predictor = workspace.Predictor(init_net, net)
    for size in 1, 37:
        np.testing.assert_array_equal(predictor.run([IMAGES[:size]])[0], quantized(IMAGES[:size]).numpy())


def test_the_module_keeps_its_modes_and_weights(digits):
    digits.train()["body"].eval()
    state = digits.state_dict()
    eager.quantize(digits, IMAGES[:8])
    assert digits.training and digits["stem"][1].training and not digits["body"][2].training
    np.testing.assert_equal(digits.state_dict(), state)


def test_a_module_is_left_in_float_with_all_inside_it(digits):
    layers = eager.quantize(digits, IMAGES[:8], leave="stem").report.layers
    assert [layer.type for layer in layers if layer.bytes] == ["Conv", "Int8ConvRelu", "Int8FC"]


def test_a_limit_on_the_error_leaves_layers_in_float(digits):
    quantized, expected = eager.quantize(digits, IMAGES[:64], max_error=0.005), digits.eval()(IMAGES[:64]).numpy()
    assert np.linalg.norm(quantized(IMAGES[:64]).numpy() - expected) < 0.005 * np.linalg.norm(expected)
    assert "alone puts the results off" in str(quantized.report)


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_function_of_ids_and_floats(as_dict):
    table, head, rng = eager.Embedding(30, 16), eager.Linear(16, 3), np.random.default_rng(0)

    def score(words, place):
        return head(table(words) + place)

    def draw(*shape):
        return rng.integers(30, size=shape), rng.standard_normal((*shape, 16), np.float32)

    batches = (draw(8, length) for length in (4, 9))
    quantized = eager.quantize(score, ({"place": b, "words": a} for a, b in batches) if as_dict else batches)
    assert [layer.type for layer in quantized.report.layers if layer.weight_error] == [
        "GatherFused8BitRowwise",
        "Int8FC",
    ]
    batch = draw(3, 6)
    (traced,) = workspace.Predictor(*eager.trace(quantized, *draw(2, 2))).run(list(batch))
    np.testing.assert_allclose(traced, score(*batch).numpy(), atol=0.06)


def test_a_function_spelt_in_arithmetic_with_a_layer_that_runs_twice():
    rng = np.random.default_rng(0)
    table, cell, dropout = eager.Tensor(rng.standard_normal((30, 16), "f")), eager.Linear(16, 16), eager.Dropout()

    def score(ids):
        return dropout(cell(cell(table[ids]))) @ table.T

    ids = rng.integers(30, size=(20, 4))
    quantized = eager.quantize(score, ids, leave="cell")
    types = [layer.type for layer in quantized.report.layers if layer.bytes]
    assert types == ["GatherFused8BitRowwise", "FC", "FC", "Int8FC"] and dropout.training
    dropout.eval()
    np.testing.assert_allclose(quantized(ids[:3, :2]).numpy(), score(ids[:3, :2]).numpy(), atol=0.1)


def test_an_add_that_broadcasts_only_in_larger_batches_stays_in_float():
    each, common, head = eager.Linear(4, 6), eager.Linear(4, 6), eager.Linear(6, 3)

    def function(x):
        return head(each(x) + common(x.mean(0, keepdims=True)))

    x = np.random.default_rng(0).standard_normal((32, 4), np.float32)
    quantized = eager.quantize(function, np.split(x, 32))
    np.testing.assert_allclose(quantized(x[:5]).numpy(), function(eager.Tensor(x[:5])).numpy(), atol=0.05)


def test_samples_of_several_lengths_are_checked_against_the_module():
    table, head = eager.Embedding(50, 16), eager.Linear(16, 3)
    short, long = (np.random.default_rng(n).integers(0, 50, (16, n)) for n in (5, 10))
    with pytest.raises(ops.ShapeError, match=r"batch 1 .*\(16, 10\)"):
        eager.quantize(lambda ids: head(table(ids).sum(1) / ids.shape[1]), [short, long])

    quantized = eager.quantize(lambda ids: head(table(ids).mean(1)), [short, long])
    np.testing.assert_allclose(quantized(long[:3]).numpy(), head(table(long[:3]).mean(1)).numpy(), atol=0.05)


def test_another_rank_than_the_samples_had_is_refused():
    quantized = eager.quantize(eager.Linear(4, 3), np.random.default_rng(0).random((8, 4), np.float32))
    with pytest.raises(ops.ShapeError, match=r'"x" of shape \(any, any\)'):
        quantized(np.ones((2, 1, 4), np.float32))


def test_a_module_that_reads_its_sizes_takes_only_those_of_the_samples():
    layer, rng = eager.Linear(4, 4), np.random.default_rng(0)
    short, medium, long = (rng.random((8, length, 4), np.float32) for length in (3, 5, 9))
    quantized = eager.quantize(lambda x: layer(x)[:, : min(x.shape[1], 2)].sum(1), [short, medium])
    assert quantized(medium[:2]).shape == (2, 4)
    with pytest.raises(ops.ShapeError, match="among the samples"):
        quantized(long)
    with pytest.raises(ops.ShapeError, match=r"\(any, 3, 4\)"):
        workspace.Predictor(*eager.trace(quantized, short)).run([long])


@pytest.mark.parametrize("pack", [lambda y: (y,), lambda y: [y, -y], lambda y: {"scores": y}])
def test_the_quantized_module_is_called_and_read_like_the_original(pack):
    layer, x = eager.Linear(4, 3), np.random.default_rng(0).standard_normal((32, 4), np.float32)
    quantized = eager.quantize(lambda a, b: pack(layer(a - b)), (x, -x))
    found, expected = quantized(b=-x, a=x), pack(layer(2 * x))
    assert type(found) is type(expected) and len(found) == len(expected)
    key = "scores" if isinstance(found, dict) else 0
    np.testing.assert_allclose(found[key].numpy(), expected[key].numpy(), atol=0.1)
    with pytest.raises(ops.BlobError, match=r"takes the inputs \['a', 'b'\], but got 1 and \['a'\]"):
        quantized(x, a=x)


def test_bad_samples_are_named(digits):
    with pytest.raises(DataError, match='"x" has NaN or infinity in batch 1'):
        eager.quantize(digits, [IMAGES[:2], IMAGES[:2] * np.nan])


@pytest.fixture
def files(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for net, path in zip(eager.trace(digits.eval(), IMAGES[:1], inputs="data"), ("init.pb", "net.pb"), strict=True):
        save_net(net, path)
    np.save("samples.npy", IMAGES[:70])
    np.save("none.npy", IMAGES[:0])
    np.save("nan.npy", IMAGES[:3] * np.nan)
    return tmp_path


def test_the_command_writes_an_int8_pair(digits, files, capsys):
    line = "quantize net.pb --init init.pb --calibrate data=samples.npy --per-channel --leave stem.0 -o int8"
    assert main(line.split()) == 0
    printed = capsys.readouterr().out
    assert "Int8FCPerChannel" in printed and "Conv, since it is named in leave: stem.0" in printed
    (scores,), expected = workspace.Predictor(*pair.load("int8")).run([IMAGES[:50]]), digits(IMAGES[:50]).numpy()
    assert np.linalg.norm(scores - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--calibrate data=samples.npy", "--init"),
        ("--init init.pb --calibrate data=none.npy", '"data" is empty'),
        ("--init init.pb --calibrate data=nan.npy", '"data" has NaN'),
        ("--init init.pb --calibrate data=4x1x8x8", "needs real samples"),
        ("--init init.pb --calibrate dtaa=samples.npy", '--calibrate: the net has no blob "dtaa"'),
        ("--init init.pb --calibrate data=samples.npy --max-error 1e-6", "alone puts the results off"),
        ("--init init.pb --calibrate data=samples.npy --leave *", "no operator could be quantized"),
    ],
)
def test_the_command_refuses_and_writes_nothing(files, capsys, arguments, message):
    assert main(["quantize", "net.pb", *arguments.split(), "-o", "int8"]) == 2
    assert message in capsys.readouterr().err and not (files / "int8").exists()
