import copy

import numpy as np
import pytest

from netbrew.net import brew, core, data_parallel_model, memonger, optimizer, workspace
from netbrew.net.model_helper import ModelHelper


def written(net_def):
    return {name for op in net_def.op for name in op.output}


def chain(names):
    net, top = core.Net("chain"), "x"
    for name in names:
        top = net.Sin(top, name)
    return net


def test_a_chain_takes_turns_with_two_names_and_the_original_is_untouched():
    net_def = chain("abbcdey").Proto()
    before = copy.deepcopy(net_def)
    result = memonger.optimize_interference(net_def, ["e"])
    assert [[name for name, _ in group] for group in result.assignments] == [["a", "c"], ["b", "d"]]
    assert result.assignments[1][0][1] == memonger.LiveRange(defined=1, used=3, size=None)
    assert written(result.net) == {*result.blob_assignments.values(), "e", "y"}
    assert net_def == before


def test_sizes_put_like_with_like():
    net = core.Net("sizes")
    net.Sum([net.Sin("x", "small"), net.Cos("x", "large")], "kept")
    net.Sin(net.Sin("kept", "next"), "y")
    names = memonger.optimize_interference(net, ["kept"], blob_sizes={"small": 1, "large": 90, "next": 99})
    assert names.blob_assignments.keys() == {"large", "next"}


def test_other_scopes_and_blobs_that_are_used_by_name_stay():
    net = chain(["m/a", "m/b", "m/saved", "other", "m/c", "m/d", "m/y"])
    net.Save("m/saved", [], db="unused", db_type="minidb")
    lean = memonger.optimize_inference_for_dag(net, ["x"], "m/")
    assert written(net.Proto()) - written(lean) == {"m/a", "m/b", "m/c", "m/d"}


def trained(recycle=None, **options):
    def forward(model, scale):
        top = "x"
        for depth in range(6):
            top = model.Tanh(brew.fc(model, top, f"fc{depth}", 3, 3), f"h{depth}")
        return [model.Scale(model.SumElements(top, "total"), "loss", scale=scale)]

    model = ModelHelper("replicas")
    data_parallel_model.Parallelize_CPU(
        model, lambda _: None, forward, None, lambda m: optimizer.build_sgd(m, 0.1), devices=[0, 1], **options
    )
    if recycle is not None:
        data_parallel_model.OptimizeGradientMemory(model, {"x": [2, 3]}, ["h3_grad"], recycle)
    workspace.ResetWorkspace()
    for device in (0, 1):
        workspace.FeedBlob(f"cpu_{device}/x", np.float32([[1, 2, 3], [0, device, -1]]))
    model.InitProto().device_option.random_seed = 1
    data_parallel_model.RunInitNet(model)
    data_parallel_model.RunNet(model, 2)
    assert all(workspace.HasBlob(gradient) for gradient in model.grad_map.values())
    return written(model.Proto()), [workspace.FetchBlob(name) for name in ("cpu_1/fc0_w", "cpu_1/loss")]


@pytest.mark.parametrize("options", [{"optimize_gradient_memory": True}, {"recycle": False}, {"recycle": True}])
def test_replicas_learn_the_same_with_fewer_blobs(options):
    (all_names, expected), (names, found) = trained(), trained(**options)
    np.testing.assert_equal(found, expected)
    assert len(names) < len(all_names) - 12
    assert ("cpu_1/h3_grad" in names) == ("recycle" in options)
    assert ("cpu_1/fc0" in names) != options.get("recycle", False)
