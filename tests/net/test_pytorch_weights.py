"""Loading safetensors files that have PyTorch's names into modules and models."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from netbrew import ops
from netbrew.net import brew, core, eager, model_helper, pair, workspace

RNG = np.random.default_rng(0)
SHAPES = {"conv.weight": (4, 3, 3, 3), "conv.bias": 4, "fc.weight": (2, 4), "fc.bias": 2}
SHAPES |= {f"bn.{name}": 4 for name in ("weight", "bias", "running_mean", "running_var")}
STATE = {name: (RNG.integers(1, 64, shape) / 64).astype(np.float32) for name, shape in SHAPES.items()}
X = RNG.normal(size=(5, 3, 3, 3)).astype(np.float32)


@pytest.fixture
def file(tmp_path):
    def write(state=STATE):
        save_file(state | {"bn.num_batches_tracked": np.array(7)}, tmp_path / "state.safetensors")
        return tmp_path / "state.safetensors"

    return write


def new_module():
    layers = {"conv": eager.Conv(3, 4, 3), "bn": eager.BatchNorm(4), "flat": eager.ops.Flatten}
    return eager.Sequential(**layers, fc=eager.Linear(4, 2)).eval()


def new_model(order="NCHW"):
    model = model_helper.ModelHelper("m", arg_scope={"order": order})
    brew.fc(model, brew.spatial_bn(model, brew.conv(model, "x", "conv", 3, 4, 3), "bn", 4, is_test=True), "fc", 4, 2)
    workspace.RunNetOnce(model.param_init_net)
    return model


def expected():
    (module := new_module()).load_state_dict(STATE)
    return module(X).numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_module_loads_and_saves(file, dtype, tmp_path):
    (module := new_module()).load_safetensors(file({name: value.astype(dtype) for name, value in STATE.items()}))
    module.save_safetensors(tmp_path / "again")
    np.testing.assert_equal(again := load_file(tmp_path / "again"), STATE)
    assert {value.dtype for value in again.values()} == {np.dtype(np.float32)}


@pytest.mark.parametrize(("order", "dtype"), [("NCHW", ml_dtypes.bfloat16), ("NHWC", np.float16)])
def test_a_model_loads_by_brews_names(file, order, dtype):
    model = new_model(order)
    pair.load_safetensors(model, file({name: value.astype(dtype) for name, value in STATE.items()}))
    workspace.FeedBlob("x", np.moveaxis(X, 1, -1) if order == "NHWC" else X)
    workspace.RunNetOnce(model.net)
    np.testing.assert_allclose(workspace.FetchBlob("fc"), expected(), atol=1e-4)


def test_scopes_become_dots(file):
    model = model_helper.ModelHelper("m")
    with core.NameScope("head"):
        brew.fc(model, "x", "fc", 4, 2)
        path = file({f"head.{name}": STATE[name] for name in ("fc.weight", "fc.bias")})
        with pytest.raises(ops.BlobError, match="param_init_net first"):
            pair.load_safetensors(model, path)
        workspace.RunNetOnce(model.param_init_net)
        pair.load_safetensors(model, path)
    np.testing.assert_array_equal(workspace.FetchBlob("head/fc_w"), STATE["fc.weight"])


def test_a_pairs_blobs_match_as_they_are(file, tmp_path):
    pair.save(tmp_path / "pair", *eager.trace(new_module(), X), weights="safetensors")
    model = pair.to_trainable(*pair.load(tmp_path / "pair"), freeze=["*conv*"])
    workspace.RunNetOnce(model.param_init_net)
    pair.load_safetensors(model, file())
    pair.save(tmp_path / "pair", model, model.Proto().external_input[:1], model.Proto().external_output[:])
    np.testing.assert_allclose(workspace.Predictor(*pair.load(tmp_path / "pair")).run([X])[0], expected(), atol=1e-4)


@pytest.mark.parametrize("kind", ["module", "model"])
def test_all_that_does_not_fit_is_named_and_nothing_changes(file, kind):
    module, model = new_module(), new_model()
    load = module.load_safetensors if kind == "module" else lambda *more: pair.load_safetensors(model, *more)

    def bias():
        return module.state_dict()["conv.bias"] if kind == "module" else workspace.FetchBlob("conv_b")

    before = bias()
    state = {name: value for name, value in STATE.items() if name not in ("fc.bias", "bn.bias")} | {"extra": X}
    with pytest.raises(ops.BlobError) as caught:
        load(file(state | {"fc.weight": X}))
    for words in (
        "state.safetensors",
        '"fc.bias"',
        '"bn.bias"',
        'unexpected: "extra"',
        "(5, 3, 3, 3), not float32 (2, 4)",
    ):
        assert words in str(caught.value)
    with pytest.raises(ops.BlobError, match=r'misshapen: "fc\.weight"'):
        load(file(state | {"fc.weight": X}), False)
    with pytest.raises(ops.BlobError, match='unexpected: "other"'):
        load(file({"other": X}), False)
    np.testing.assert_array_equal(bias(), before)
    load(file(state), False)
    np.testing.assert_array_equal(bias(), STATE["conv.bias"])
