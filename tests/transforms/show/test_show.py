import itertools
import random
import shutil
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
from random_nets import interpret, random_net

from netbrew.net import brew, core, net_drawer, optimizer
from netbrew.net.model_helper import ModelHelper
from netbrew.proto import caffe2_pb2, make_argument
from netbrew.transforms import show
from netbrew.transforms.show import _align

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")

ODD_NAMES = ['a"b', "back\\slash\\", "\\N\\l", "x:y", "[0]", "<b>&amp;</b>", "node", "é😀", "</font>]]>"]


def op(type, inputs, outputs, **arguments):
    inputs, outputs = (names.split() if isinstance(names, str) else names for names in (inputs, outputs))
    arg = [make_argument(name, value) for name, value in arguments.items()]
    return caffe2_pb2.OperatorDef(type=type, input=inputs, output=outputs, arg=arg)


def net(*operators, **fields):
    return caffe2_pb2.NetDef(op=operators, **fields)


def lines(old, new):
    return str(show.diff(old, new)).splitlines()


def trained_model():
    model = ModelHelper("small")
    hidden = brew.relu(model, brew.conv(model, "data", "conv", 3, 4, kernel=3), "conv")
    _, loss = model.SoftmaxWithLoss([brew.fc(model, hidden, "fc", 4 * 6 * 6, 5), "label"], ["softmax", "loss"])
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    return model, {"data": (2, 3, 8, 8), "label": (2,)}


def texts_of(drawing):
    root = ElementTree.fromstring(drawing.create_svg())
    return [element.text for element in root.iter("{http://www.w3.org/2000/svg}text")]


# Listings and totals


def test_listing_has_shapes_and_only_the_arguments_that_matter():
    conv = op("Conv", "x w", "y", kernels=[3, 3], strides=[1, 1], pad=0, group=1, order="NCHW", use_cudnn=1)
    listed = show.listing(net(conv, op("Shape", "y", "size"), name="n"), {"x": (1, 2, 5, 5), "w": (4, 2, 3, 3)})
    assert listed.splitlines() == [
        'net "n", 2 operators',
        "inputs: x: 1x2x5x5",
        "  0  y: 1x4x3x3 = Conv(x, w, kernel=3)",
        "  1  size: 4 int64 = Shape(y)",
        "outputs: size: 4 int64",
    ]


def test_listing_gives_each_write_of_a_name_its_own_shape():
    listed = show.listing(net(op("Transpose", "x", "x"), op("FlattenToVec", "x", "x")), {"x": (2, 3)})
    assert "x: 3x2 = Transpose(x)" in listed and "x: 6 = FlattenToVec(x)" in listed


def test_listing_goes_on_after_what_it_cannot_infer():
    broken = net(op("Mystery", "x", "a"), op("MatMul", "x x", "b"), op("Relu", "b", "c"), op("Relu", "x", "d"))
    body = show.listing(broken, {"x": (2, 3)}).splitlines()[2:6]
    assert "not an operator" in body[0] and "(2, 3)" in body[1]
    assert body[2:] == ["  2  c = Relu(b)", "  3  d: 2x3 = Relu(x)"]


def test_listing_abridges_and_indents():
    fill = op("GivenTensorFill", "", "w", shape=[500], values=np.ones(500, np.float32), note="z" * 5000)
    listed = show.listing(net(fill, op("Branch", "c", "", then_net=net(op("Relu", "w", "v")))))
    assert "values=<500 values>" in listed and len(listed) < 400
    assert "\n       then_net:\n         0  v: 500 = Relu(w)" in listed


def test_control_characters_are_spelt_out():
    wild = net(op("T\x1b[2J", ["in\nput"], ["\x9b\u202e"], **{"k\r": "v\x07"}), name="\x1b]0;title")
    for text in (show.listing(wild), str(show.summary(wild)), str(show.diff(net(), wild))):
        assert text.replace("\n", "").isprintable()
    assert '("in\\nput", "k\\r"="v\\x07")' in show.listing(wild)


def test_summary_counts_parameters_but_not_the_optimizers_state():
    model, shapes = trained_model()
    summary = show.summary(model, shapes)
    conv, fc = 2 * (2 * 4 * 6 * 6) * 27, 2 * 2 * 144 * 5
    assert summary.total.parameters == 4 * 27 + 4 + 144 * 5 + 5
    assert [summary.by_type[name].flops for name in ("Conv", "FC", "FCGradient")] == [conv, fc, 2 * fc]
    assert summary.inputs["label"].dtype == np.int32 and not summary.uncounted


@pytest.mark.parametrize(
    ("operator", "a", "b", "products"),
    [
        (op("MatMul", "a b", "y", trans_a=1), (3, 2), (3, 5), 30),
        (op("BatchMatMul", "a b", "y", trans_a=1), (7, 3, 2), (7, 3, 5), 210),
        (op("Conv", "a b", "y", kernel=2, group=2, order="NHWC"), (1, 3, 3, 4), (6, 2, 2, 2), 4 * 6 * 8),
        (op("ConvTranspose", "a b", "y", kernel=2, stride=2), (1, 3, 4, 4), (3, 5, 2, 2), 48 * 20),
    ],
)
def test_flops(operator, a, b, products):
    assert show.summary(net(operator), {"a": a, "b": b}).total.flops == 2 * products


def test_an_exporters_stand_in_is_an_input():
    init = net(op("ConstantFill", "", "x", shape=[1]), op("ConstantFill", "", "shift", shape=[1]))
    summary = show.summary(net(op("Add", "x shift", "y", broadcast=1)), init_net=init)
    assert summary.unknown_inputs == ["x", "shift"] and not summary.parameters
    assert show.summary(net(op("Add", "x shift", "y")), init_net=init).unknown_inputs == ["x", "shift"]


# Diffs


def test_spelling_is_no_difference():
    old = net(op("MaxPool", "x", "p", kernel=2), op("Scale", "p", "y", scale=2), op("Clip", "x", "z", max=np.nan))
    pool = op("MaxPool", "x", "q", kernels=[2, 2], stride=1, order="NCHW", use_cudnn=1)
    assert not show.diff(old, net(op("Clip", "x", "z", max=np.nan), pool, op("Scale", "q", "y", scale=2.0)))


def test_each_kind_of_change_is_one_line():
    first, last = op("Tanh", "x", "a"), op("Sub", "a x", "y")
    old = net(first, last)
    inserted = net(first, op("Abs", "a", "b"), op("Sub", "b x", "y"))
    assert lines(old, inserted) == ["+ 1  b = Abs(a)  # read by op 2 (Sub)"]
    assert lines(inserted, old) == ["- 1  b = Abs(a)"]
    assert lines(old, net(first, op("Sub", "a x", "z"))) == ["~ 1  z = Sub(a, x)  # outputs were y"]
    assert "reads x in place of a (from Tanh)" in lines(old, net(first, op("Sub", "x a", "y")))[0]
    assert lines(old, net(first, last, external_output=["a"])) == ["~ outputs  a  # was none"]
    changed = lines(net(op("Softmax", "x", "y")), net(op("Softmax", "x", "y", axis=2)))
    assert changed == ["~ 0  y = Softmax(x, axis=2)  # axis: default -> 2"]


def test_moving_a_read_past_a_write_is_a_difference():
    write, read = op("Relu", "x", "x"), op("Tanh", "x", "y")
    assert lines(net(read, write), net(write, read)) == ["~ 1  y = Tanh(x)  # reads x (from Relu) in place of x"]


def test_changed_weights_are_one_short_line():
    weights = np.zeros(1000, np.float32)
    old = net(op("GivenTensorFill", "", "w", shape=[1000], values=weights))
    weights[[3, 500]] = 0.25, -0.5
    (line,) = lines(old, net(op("GivenTensorFill", "", "w", shape=[1000], values=weights)))
    assert line.endswith("# values: 2 of 1,000 differ, by up to 0.5")


def test_diff_reaches_into_nested_nets():
    def branching(*body, writes="a"):
        return net(op("Tanh", "x", writes), op("Abs", writes, "z"), op("If", "c", "", then_net=net(*body)))

    old = branching(op("Relu", "a", "y"))
    assert lines(old, branching(op("Relu", "a", "y"), op("Exp", "y", "y"))) == ["+ 2.then_net.1  y = Exp(y)"]
    assert "reads a in place of a (from Tanh)" in lines(old, branching(op("Relu", "a", "y"), writes="b"))[0]


@pytest.mark.parametrize("seed", range(25))
def test_new_names_hide_no_insertion_and_fake_none(seed):
    old = random_net(seed, length=20)[0].Proto()
    old.external_output.append("loss")
    new, current = net(*old.op, external_output=["loss"]), {}
    flow = core.get_ssa(old)
    read, last = {value for reads, _ in flow[0] for value in reads}, flow[1]
    for at, (operator, (_, writes)) in enumerate(zip(new.op, flow[0], strict=True)):
        operator.input[:] = [current.get(name, name) for name in operator.input]
        for name, version in writes:  # every write gets a name of its own, but for the results
            is_result = version == last[name] and (name == "loss" or (name, 0) in read)
            current[name] = name if is_result else f"{name}{at}"
        operator.output[:] = [current[name] for name in operator.output]
    assert lines(old, new) == []

    at = random.Random(seed).randrange(len(new.op))
    new.op.insert(at + 1, op("Tanh", new.op[at].output[:1], new.op[at].output[:1]))
    assert [change.kind for change in show.diff(old, new).changes] == ["added"]
    assert [change.kind for change in show.diff(new, old).changes] == ["removed"]


@pytest.mark.parametrize("seed", range(25))
def test_nets_that_compute_differently_differ(seed):
    built, feeds = random_net(seed)
    old, rng = built.Proto(), random.Random(seed)
    new = net(*old.op)
    victim = rng.choice([each for each in new.op if each.type in ("Tanh", "Sigmoid", "Mul", "Sub", "Sum", "Scale")])
    victim.input[0] = rng.choice(sorted({"a", "b", "c"} - {victim.input[0]}))
    assert show.diff(old, new) or interpret(old, feeds)["loss"] == interpret(new, feeds)["loss"]


def test_work_grows_linearly_on_a_repetitive_net(monkeypatch):
    visits, original = [], _align.Alignment._unpaired

    def counting(self, steps):
        visits.append(len(steps := list(steps)))
        return original(self, steps)

    monkeypatch.setattr(_align.Alignment, "_unpaired", counting)
    work = []
    for size in (200, 2000):
        old = net(*[op("Relu", "x", "x")] * size)
        new = net(*old.op)
        for fifth in range(1, 5):
            new.op.insert(fifth * size // 5, op("Tanh", "x", "x"))
        assert [change.kind for change in show.diff(old, new).changes] == ["added"] * 4
        work.append(sum(visits))
        visits.clear()
    assert work[1] < 11 * work[0]


# Drawings


def nodes_of(graph):
    found = [node for node in graph.get_nodes() if node.get("label")]
    return found + [node for inner in graph.get_subgraphs() for node in nodes_of(inner)]


def fills_of(drawing):
    return {
        node.get("label").partition("<b>")[2].partition("</b>")[0]: node.get("fillcolor") for node in nodes_of(drawing)
    }


def test_parameters_get_no_nodes_and_gradients_are_tinted():
    model, shapes = trained_model()
    drawing = show.draw(model, shapes)
    fills = fills_of(drawing)
    assert fills["ConvGradient"] == fills["ReluGradient"] not in (fills["Conv"], fills["Relu"])
    assert not [node for node in nodes_of(drawing) if "conv_w" in node.get("label") and "<b>" not in node.get("label")]
    assert any("2&#215;4&#215;6&#215;6" in (edge.get("label") or "") for edge in drawing.get_edges())


def test_a_diffs_changes_are_marked():
    old = net(op("Exp", "x", "a"), op("Abs", "a", "b"), op("Scale", "b", "y", scale=2))
    fills = fills_of(show.draw_diff(old, net(op("Exp", "x", "a"), op("Sin", "a", "b"), op("Scale", "b", "y", scale=3))))
    assert len({fills[name] for name in ("Exp", "&#8722; Abs", "+ Sin", "~ Scale")}) == 4


@needs_dot
def test_graphviz_lays_out_training_nested_and_changed_nets(tmp_path):
    model, shapes = trained_model()
    before = net(*model.Proto().op)
    del model.Proto().op[1]
    model.Proto().op.append(op("If", "c", "", then_net=net(op("Relu", "loss", "inner"))))
    for drawing in (show.draw(model, shapes), show.draw_diff(before, model, shapes)):
        assert {"forward", "backward", "update", "then_net", "ConvGradient"} <= set(texts_of(drawing))
    drawing.save(tmp_path / "net.png")
    assert (tmp_path / "net.png").read_bytes().startswith(b"\x89PNG")


@needs_dot
@pytest.mark.parametrize("draw", [show.draw, net_drawer.GetPydotGraph])
def test_odd_names_stay_text(draw):
    names = [*ODD_NAMES, "line\nbreak\x00"]
    texts = texts_of(draw(net(*(op("Relu", [a], [b]) for a, b in itertools.pairwise(names)), name='"}')))
    assert {*ODD_NAMES, "line\\nbreak\\x00"} <= set(texts)


@needs_dot
def test_odd_types_and_arguments_stay_text():
    odd = net(op("<T>:\\", "x", ['a"\\'], s="<i>"))
    assert {"<T>:\\", 's="<i>"'} <= set(texts_of(show.draw(odd)))
    with_outputs = net_drawer.GetOpNodeProducer(True)
    assert texts_of(net_drawer.GetPydotGraphMinimal(odd, op_node_producer=with_outputs)) == ["<T>:\\ (op#0)", 'a"\\']


def test_what_is_missing_names_its_install_command(tmp_path, monkeypatch):
    drawing = show.draw(net(op("Relu", "x", "y")))
    monkeypatch.setenv("PATH", str(tmp_path))
    for attempt in (lambda: drawing.save(tmp_path / "net.svg"), drawing.create_png):
        with pytest.raises(FileNotFoundError, match="apt install graphviz"):
            attempt()
    drawing.save(tmp_path / "net.dot")
    assert [path.name for path in tmp_path.iterdir()] == ["net.dot"]

    monkeypatch.setitem(sys.modules, "pydot", None)
    for module in ("graphviz", "_canvas", "_picture", "_large_pictures"):
        monkeypatch.delitem(sys.modules, f"netbrew.transforms.show.{module}")
    for draw in (show.draw, net_drawer.GetPydotGraph):
        with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[draw\]"'):
            draw(net())


@needs_dot
def test_a_small_model_draws_itself_in_a_notebook():
    model, _ = trained_model()
    assert "<svg" in model._repr_html_() and "4\N{MULTIPLICATION SIGN}3" in model._repr_html_()
    assert "<svg" in model.net._repr_html_()


def test_a_notebook_falls_back_on_the_listing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "ops:0-0 ... x300" in core.Net(net(*[op("Relu", "x", "x")] * 300))._repr_html_()
    page = core.Net(net(op("Relu", ["<script>"], "y")))._repr_html_()
    assert "<pre>" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_net_drawer_has_a_node_for_each_version_and_can_drop_implied_arrows():
    operators = [op("Relu", "x", "y"), op("Relu", "y", "y"), op("Add", "x y", "z"), op("Add", "y z", "w")]
    full = net_drawer.GetPydotGraph(operators, "mine", rankdir="TB")
    assert (len(full.get_nodes()), len(full.get_edges()), full.get("rankdir")) == (4 + 5, 10, "TB")

    def arrows(**options):
        edges = net_drawer.GetPydotGraphMinimal(net(*operators), **options).get_edges()
        return [(edge.get_source()[-3], edge.get_destination()[-3]) for edge in edges]

    assert arrows() == [("0", "1"), ("1", "2"), ("1", "3"), ("2", "3")]
    assert arrows(minimal_dependency=True) == [("0", "1"), ("1", "2"), ("2", "3")]


@needs_dot
def test_a_drawing_shows_itself_in_a_notebook():
    picture = ElementTree.fromstring(show.draw(net(op("Relu", "x", "y")))._repr_svg_())
    assert picture.tag.endswith("svg") and "Relu" in picture.itertext()
