import pytest

from netbrew.net import core, net_printer


def test_a_net_reads_like_the_code_that_builds_it():
    net = core.Net("printed")
    net.MaxPool("x", "y", kernels=[2, 2], order="NHWC")
    name = net.Name()
    assert net_printer.to_string(net).splitlines() == [
        f"{name} = core.Net('{name}')",
        f"{name}.MaxPool(['x'], ['y'], kernels=[2, 2], order='NHWC')",
    ]
    plain = "y = MaxPool(x, kernels=[2, 2], order='NHWC')"
    assert net_printer.to_string(net.Proto().op[0]) == plain
    assert net_printer.to_string(net.Proto(), c2_syntax=False) == f"# net: {name}\n{plain}"
    with pytest.raises(NotImplementedError, match="factor_prefixes"):
        net_printer.to_string(net, factor_prefixes=True)


def test_loops_and_nested_nets_are_indented():
    branch, net, plan = core.Net("branch"), core.Net("outer"), core.Plan("plan")
    branch.Relu("x", "x")
    net.If(["go"], [], then_net=branch.Proto())
    plan.AddStep(core.execution_step("step", net, num_iter=3))
    assert net_printer.to_string(plan, c2_syntax=False).splitlines() == [
        "with loop(3):",
        f"    # net: {net}",
        "    If(go)",
        "    with arg(then_net):",
        f"        # net: {branch}",
        "        x = Relu(x)",
    ]
