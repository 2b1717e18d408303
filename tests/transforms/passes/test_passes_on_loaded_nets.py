"""Nets as files have them: with no model behind them, with placeholders for inputs, and with nested nets."""

import numpy as np
import pytest
from random_nets import interpret

from netbrew.net.core import CreateOperator as op
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import passes

TABLE = np.float32([[1, 2], [3, 4], [5, 6]])


def lines(net):
    return [f"{' '.join(each.output)} = {each.type} {' '.join(each.input)}".strip() for each in net.op]


@pytest.mark.parametrize(
    "placeholders",
    [
        [op("ConstantFill", [], "ids", shape=[2], dtype=2), op("ConstantFill", [], "x", shape=[2, 2])],
        [
            op("GivenTensorIntFill", [], "ids", shape=[1], values=[0]),
            op("GivenTensorFill", [], "x", shape=[1, 1], values=[0.0]),
        ],
    ],
)
def test_no_inputs_placeholder_is_folded(placeholders):
    init = NetDef(op=[op("GivenTensorFill", [], "table", shape=[3, 2], values=TABLE), *placeholders])
    net = NetDef(op=[op("Sqr", "table", "t"), op("Gather", ["t", "ids"], "rows"), op("Add", ["t", "x"], "y")])
    assert 'nothing says whether "table" is an input' in str(passes.fold_constants.apply(net, init_net=init))
    assert passes.fold_constants.apply(net, {"ids": (2,)}, init_net=init).applied == 1
    blobs = interpret(net, interpret(init, {}) | {"ids": np.int32([2, 1]), "x": TABLE})
    np.testing.assert_array_equal(blobs["rows"], TABLE[[2, 1]] ** 2)
    np.testing.assert_array_equal(blobs["y"], TABLE**2 + TABLE)


def test_an_example_input_is_not_folded():
    init = NetDef(op=[op("UniformFill", [], n, shape=s) for n, s in (("x", [1, 2]), ("w", [3, 2]), ("b", [3]))])
    net = NetDef(op=[op("Sqr", "x", "h"), op("FC", ["h", "w", "b"], "y")])
    assert passes.fold_constants.apply(net, init_net=init).applied == 0


def training_net():
    return NetDef(
        op=[
            op("TensorProtosDBInput", "reader", ["raw", "label"], batch_size=2),
            op("Cast", "raw", "data", to=1),
            op("FC", ["data", "h_w", "h_b"], "h"),
            op("FCGradient", ["data", "h_w", "h"], ["h_w_grad", "h_b_grad", "data_grad"]),
            *(op("WeightedSum", [name, "one", f"{name}_grad", "lr"], name) for name in ("h_w", "h_b")),
            op("Print", "h_w", []),
        ]
    )


def test_freezing_a_parameter_that_is_read_after_its_update():
    net = training_net()
    assert passes.freeze(names="h_w").apply(net).applied == 1
    assert lines(net)[-2:] == ["h_b = WeightedSum h_b one h_b_grad lr", "= Print h_w"] and len(net.op) == 6


def test_data_is_no_parameter():
    net = training_net()
    del net.op[:2]
    assert passes.clip_gradients.apply(net).applied == 2


def test_to_inference_cuts_off_the_database():
    net = training_net()
    passes.to_inference(inputs=["data"], outputs=["h"]).apply(net)
    assert lines(net) == ["h = FC data h_w h_b"]


def branching(*operators):
    """The net, which reads "y" and "b" after the branch, and the branch."""
    branch = op("If", ["c", "x"], "y", then_net=NetDef(name="then", op=operators))
    net = NetDef(op=[branch, op("Add", ["y", "b"], "z")], external_output=["z"])
    return net, net.op[0].arg[0].n


def test_merging_in_a_branch_keeps_what_is_read_outside():
    net, branch = branching(op("Sqr", "x", "a"), op("Sqr", "x", "b"), op("Add", ["a", "b"], "y"))
    assert passes.merge_common_subexpressions.apply(net).applied == 1
    assert lines(branch) == ["b = Sqr x", "y = Add b b"]


def test_nans_are_sought_in_a_branch():
    net, branch = branching(op("Log", "x", "b"), op("Relu", "b", "y"))
    passes.find_nans.apply(net)
    assert lines(branch) == ["= EnforceFinite x", "b = Log x", "= EnforceFinite b", "y = Relu b", "= EnforceFinite y"]


def test_a_branch_is_put_in_test_mode():
    statistics = ["mean", "variance"]
    norm = op("SpatialBN", ["x", "s", "t", *statistics], ["b", *statistics, "m", "v"], is_test=0)
    net, branch = branching(norm, op("Dropout", "b", ["y", "mask"], is_test=0))
    passes.to_inference.apply(net)
    assert lines(branch) == ["b = SpatialBN x s t mean variance", "y = Dropout b"]
    assert all(argument.i for each in branch.op for argument in each.arg if argument.name == "is_test")
