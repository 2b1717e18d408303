import numpy as np
import pytest

from netbrew.net import core, utils


def test_arguments_round_trip():
    values = {"count": 3, "rate": 0.5, "order": b"NHWC", "pads": [1, 2]}
    assert utils.ArgsToDict(utils.MakeArgument(*item) for item in values.items()) == values


def test_tensors_round_trip():
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    tensor = utils.NumpyArrayToCaffe2Tensor(array, "x")
    assert tensor.name == "x"
    np.testing.assert_array_equal(utils.Caffe2TensorToNumpyArray(tensor), array, strict=True)


def test_layouts():
    images = np.arange(24).reshape(1, 2, 3, 4)
    np.testing.assert_array_equal(utils.NCHW2NHWC(images), images.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(utils.NHWC2NCHW(images), images.transpose(0, 3, 1, 2))


def test_the_iteration_counter_is_built_once_and_outside_scopes():
    init, net = core.Net("init"), core.Net("net")
    with core.NameScope("tower"):
        counters = [utils.BuildUniqueMutexIter(init, net) for _ in range(2)]
    assert counters == ["optimizer_iteration"] * 2
    assert [op.type for op in (*init.Proto().op, *net.Proto().op)] == ["ConstantFill", "CreateMutex", "AtomicIter"]


def test_debug_opens_the_debugger_only_on_an_exception(monkeypatch, capsys):
    places = []
    monkeypatch.setattr("pdb.post_mortem", lambda trace: places.append(trace.tb_next.tb_frame.f_locals))
    invert = utils.debug(lambda number: 1 / number)
    assert invert(number=4) == 0.25
    with pytest.raises(SystemExit, match="1"):
        invert(0)
    assert places == [{"number": 0}]
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_no_gpu_memory_is_in_use():
    stats = utils.GetGPUMemoryUsageStats()
    assert np.max(stats["max_by_gpu"][:8]) == stats["total"] == 0
