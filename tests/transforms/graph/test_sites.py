"""Creation sites belong to one net, and follow its operators wherever netbrew copies them."""

import sys

import numpy as np
import pytest

from netbrew.net import brew, core, memonger, workspace
from netbrew.net.model_helper import ExtractPredictorNet, ModelHelper
from netbrew.ops import NetError
from netbrew.proto import caffe2_pb2, parse_net
from netbrew.transforms import rewrite
from netbrew.transforms._graph import sites

FEEDS = {"x": np.ones((2, 3), np.float32), "yes": np.array(True)}


def faulty(name="faulty"):
    """A net that fails when it runs, and the text that its error should have."""
    net = core.Net(name)
    net.MatMul([net.Relu("x", "h"), "x"], "y")
    return net, f"Added at test_sites.py:{sys._getframe().f_lineno - 1}"


def error_of(run, net):
    for name, value in FEEDS.items():
        workspace.FeedBlob(name, value)
    with pytest.raises(NetError) as caught:
        run(net)
    return str(caught.value)


def branching(body):
    net = core.Net("branching")
    net.If(["yes", "x"], ["y"], then_net=body.Proto())
    return net


def test_nets_of_one_name_keep_their_sites_apart():
    net, says = faulty()
    data = net.Proto().SerializeToString()
    assert b"test_sites" not in data
    twin = parse_net(data, "the twin")
    assert twin.name == net.Name() and "Added at" not in error_of(workspace.RunNetOnce, twin)

    rewrite(lambda op, a, b: op.MatMul(a, b), name="again")(lambda op, a, b: op.MatMul(a, b)).apply(twin)
    assert "by the rule again" in error_of(workspace.RunNetOnce, twin)
    assert f"{says}. " in error_of(workspace.RunNetOnce, net.Proto())


def test_sites_last_as_long_as_the_net_def_and_no_longer():
    net, says = faulty()
    net_def = net.Proto()
    del net
    unused = caffe2_pb2.NetDef()
    sites.inherit(unused, net_def)
    table = sites._tables.get(unused)
    held = sys.getrefcount(table)
    del unused
    for _ in range(len(sites._tables._entries)):
        sites._tables.sweep()
    assert sys.getrefcount(table) == held - 1
    assert says in error_of(workspace.RunNetOnce, net_def)


@pytest.mark.parametrize(
    "derive",
    [
        lambda net: ExtractPredictorNet(net, ["x"], ["y"])[0],
        lambda net: memonger.optimize_inference_fast(net.Proto(), ["x", "y"]),
        branching,
        lambda net: branching(branching(net)).Clone("clone"),
    ],
)
def test_a_derived_net_names_the_line(derive):
    net, says = faulty()
    assert says in error_of(workspace.RunNetOnce, derive(net))


def test_a_plan_names_the_line():
    net, says = faulty()
    step, plan = core.execution_step("step", net), core.Plan("plan")
    assert says in error_of(workspace.RunPlan, step)
    plan.AddStep(step)
    assert says in error_of(workspace.RunPlan, plan)


def test_a_branch_keeps_its_sites_through_rules_and_gradients():
    model, branch = ModelHelper("outer"), ModelHelper("branch")
    branch.net, says = faulty("body")
    model.Copy("x", "y")
    brew.cond(model, "yes", ["x", "y"], branch)
    untouched = model.net.Clone("untouched")
    rewrite(lambda op, a, b: op.MatMul(a, b), name="again")(lambda op, a, b: op.MatMul(a, b)).apply(model)
    model.AddGradientOperators([model.AveragedLoss("y", "loss")])
    text = error_of(workspace.RunNetOnce, model.net)
    assert says in text and "by the rule again" in text
    assert "again" not in error_of(workspace.RunNetOnce, untouched)


def test_an_operator_that_a_hook_makes_names_its_line():
    net, line = core.Net("edited"), sys._getframe().f_lineno + 1
    net.Proto().op.append(core.CreateOperator("MatMul", ["x", "x"], "made_apart"))
    assert f"test_sites.py:{line}" in error_of(workspace.RunNetOnce, net)
