"""Messages of another package that has Caffe2's schema too."""

import numpy as np
import pytest
from google.protobuf import descriptor_pool, message_factory

from netbrew.net import core, data_parallel_model, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2, load_net, make_argument, own_message, save_net
from netbrew.transforms import passes

FILE = descriptor_pool.DescriptorPool().AddSerializedFile(caffe2_pb2.DESCRIPTOR.serialized_pb)
X = np.float32([-1, 2])


def foreign(message):
    cls = message_factory.GetMessageClass(FILE.message_types_by_name[message.DESCRIPTOR.name])
    return cls.FromString(message.SerializeToString())


def relu_net():
    net = core.Net("relu")
    net.AddExternalOutput(net.Relu("x", "y"))
    return net.Proto()


def in_a_plan(net_def):
    return caffe2_pb2.PlanDef(network=[net_def], execution_step=[{"network": [net_def.name]}])


@pytest.mark.parametrize(
    "run",
    [
        lambda net: workspace.RunNetOnce(foreign(net)),
        lambda net: workspace.CreateNet(foreign(net)) and workspace.RunNet(foreign(net)),
        lambda net: workspace.RunOperatorOnce(foreign(net.op[0])),
        lambda net: workspace.RunPlan(foreign(in_a_plan(net))),
        lambda net: workspace.RunNetOnce(core.Net(foreign(net))),
    ],
)
def test_the_workspace_runs_them(run):
    workspace.FeedBlob("x", X)
    run(relu_net())
    assert workspace.FetchBlob("y").tolist() == [0, 2]


def test_a_predictor_runs_them_and_a_file_holds_them(tmp_path):
    net = relu_net()
    assert workspace.Predictor(foreign(caffe2_pb2.NetDef()), foreign(net)).run([X])[0].tolist() == [0, 2]
    save_net(foreign(net), tmp_path / "net.pbtxt")
    assert load_net(tmp_path / "net.pbtxt") == net


def test_a_net_is_built_from_them():
    relu, device, net = relu_net().op[0], core.DeviceOption(caffe2_pb2.CPU, 3), core.Net("built")
    with core.DeviceScope(foreign(device)):
        net.extend_ops([foreign(relu)])
    net.insert_op_at_idx(foreign(relu), 0)
    net.Scale("y", "z", device_option=foreign(device), arg=[foreign(make_argument("scale", 2.0))])
    found = [(op.type, op.device_option.device_id, len(op.arg)) for op in net.Proto().op]
    assert found == [("Relu", 0, 0), ("Relu", 3, 0), ("Scale", 3, 1)]


def test_as_an_argument_it_is_a_net_and_not_its_bytes():
    net = relu_net()
    assert make_argument("then_net", foreign(net)).n == net
    assert list(make_argument("nets", [net, foreign(net)]).nets) == [net, net]


def test_a_hook_may_return_one():
    def to_tanh(model):
        result = foreign(model.Proto())
        result.op[0].type = "Tanh"
        return result

    model = ModelHelper("hooked")
    data_parallel_model.Parallelize_CPU(
        model, lambda _: None, lambda m, _: [m.Relu("x", "y")], pre_grad_net_transformer_fun=to_tanh, devices=[0]
    )
    assert [op.type for op in model.Proto().op] == ["Tanh"]


@pytest.mark.parametrize("edit", [passes.remove_dead_code.apply, lambda net: core.Net(net, inplace=True)])
def test_what_edits_in_place_asks_for_a_conversion(edit):
    theirs = foreign(relu_net())
    with pytest.raises(TypeError, match=r"another package's NetDef.*own_message"):
        edit(theirs)
    edit(own_message(theirs))
