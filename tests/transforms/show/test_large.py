"""Folded outlines, drawings and diffs."""

import itertools
import random
import re
import shutil
import sys
import time
import xml.etree.ElementTree as ElementTree

import pytest
from random_nets import random_net

from netbrew.net import brew, core, optimizer
from netbrew.net.model_helper import ModelHelper
from netbrew.net.models import resnet
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import show
from netbrew.transforms.show._scopes import pieces_of

op = core.CreateOperator
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
TIMES = " \N{HORIZONTAL ELLIPSIS} \N{MULTIPLICATION SIGN}"


def exported(blocks=12, scope="model.h.{}.", activation="Gelu"):
    """A transformer as an exporter leaves it: only the weights have scopes, and the first block makes the mask."""
    net, counter = NetDef(name="exported"), itertools.count()

    def add(type, *inputs, **arguments):
        net.op.append(op(type, list(inputs), f"val_{next(counter)}_{type.lower()}", **arguments))
        return net.op[-1].output[0]

    def weight(name):
        return prefix + name if scope else f"p{next(counter)}"

    def norm(x, name):
        root = add("Sqrt", add("ReduceMean", add("Sqr", x), axes=[1]))
        return add("Mul", add("Div", x, root), weight(f"{name}.weight"))

    def linear(x, name):
        return add("FC", x, weight(f"{name}.weight"), weight(f"{name}.bias"))

    x, one, mask = add("Tanh", "x"), add("GivenTensorInt64Fill", shape=[1], values=[1]), None
    for block in range(blocks):
        prefix = scope.format(block)
        normed = norm(x, "norm")
        scores = add("MatMul", linear(normed, "attn.q"), linear(normed, "attn.k"), trans_b=1)
        mask = mask or add("Log", "mask")
        mixed = add("MatMul", add("Softmax", add("Add", scores, mask)), normed)
        mixed = add("Expand", mixed, add("Max", add("Shape", mixed), one))
        x = add("Add", x, linear(mixed, "attn.o"))
        x = add("Add", x, linear(add(activation, linear(x, "mlp.up")), "mlp.down"))
    add("Sigmoid", x)
    return net


def rows_of(net, **options):
    """The outline's layers, indented, with their numbers of operators."""
    rows = [re.match(r"( *\S.*?)  +([\d,]+) ", line) for line in show.outline(net, **options).splitlines()]
    return [(row[1], int(row[2].replace(",", ""))) for row in rows if row]


def picture_of(drawing):
    """The titles of the rendered boxes and frames, and the arrows between them."""
    svg = "{http://www.w3.org/2000/svg}"
    groups = list(ElementTree.fromstring(drawing.render()).iter(f"{svg}g"))
    titles = {
        g.find(f"{svg}title").text: g.find(f"{svg}text").text for g in groups if g.get("class") in ("node", "cluster")
    }
    ends = (g.find(f"{svg}title").text.split("->") for g in groups if g.get("class") == "edge")
    return list(titles.values()), {(titles[tail], titles[head]) for tail, head in ends}


def trained(model, loss):
    model.AddGradientOperators([loss])
    optimizer.build_sgd(model, 0.1, momentum=0.9)
    return model


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("model.h.10.attn.weight", "/model .h.10 .attn .weight"),
        ("/encoder/block.0/Add_1", "/encoder /block.0 /Add_1"),
        ("gpu_0/res2_1_branch2a_bn_s", "/gpu_0 /res2_1 _branch2a _bn_s"),
        ("stages.0.1.w", "/stages.0 .1 .w"),
        ("input.17", "/input.17"),
    ],
)
def test_names_are_cut_into_scopes(name, pieces):
    assert pieces_of(name) == tuple(pieces.split())


def test_operators_with_no_names_join_their_weights_layers():
    assert [(re.sub(r"op \d+ ", "", name), count) for name, count in rows_of(exported())] == [
        ("(Tanh)", 1),
        ("model", 12 * 18 + 1),
        ("  (Log)", 1),
        ("  h.0 ... x12", 12 * 18),
        ("    norm", 5),
        ("    attn", 8),
        ("      q, (FC)", 1),
        ("      k, (FC)", 1),
        *((f"      ({type})", 1) for type in ("MatMul", "Add", "Softmax", "MatMul", "Expand")),
        ("      o, (FC)", 1),
        ("    (Add)", 1),
        ("    mlp", 3),
        ("    (Add)", 1),
        ("(Sigmoid)", 1),
        ("shapes and constants", 12 * 2 + 1),
    ]


def test_operators_own_names_give_scopes():
    types = ["Relu", "Tanh"] * 60
    net = NetDef(op=[op(type, "x", "x", name=f"tower/cell_{at // 2}/{type}") for at, type in enumerate(types)])
    assert rows_of(net)[0] == ("tower/cell_0 ... x60", 120)


def test_a_foreign_name_inside_a_layer_does_not_split_it():
    net = exported()
    for number, softmax in enumerate(each for each in net.op if each.type == "Softmax"):
        softmax.name = f"present.{number}.key"
    assert rows_of(net) == rows_of(exported())


def test_a_net_with_no_names_folds_by_its_structure():
    repeats = [(name, count) for name, count in rows_of(exported(scope="")) if "..." in name]
    assert len(repeats) == 1 and repeats[0][0].endswith("x11") and repeats[0][1] == 11 * 18


@pytest.mark.parametrize("change", ["type", "wiring"])
def test_a_layer_that_differs_is_no_copy(change):
    net = exported()
    gelu = [each for each in net.op if each.type == "Gelu"][4]
    if change == "type":
        gelu.type = "Relu"
    else:
        gelu.input[0] = [each for each in net.op if each.type == "Softmax"][4].output[0]
    assert [name.strip() for name, _ in rows_of(net) if "h." in name] == ["h.0 ... x4", "h.4", "h.5 ... x7"]


def test_resnet_has_its_stages_and_its_totals():
    model = ModelHelper("resnet")
    trained(model, resnet.create_resnet50(model, "data", 3, 10, label="label")[1])
    shapes = {"data": (1, 3, 224, 224), "label": (1,)}
    outermost = [line.split() for line in show.outline(model, shapes).splitlines()[5:] if line[0] != " "]
    repeats = [" ".join(row[:3]) for row in outermost if row[1] == "..."]
    assert repeats == ["comp_1 ... x2", "comp_4 ... x3", "comp_8 ... x5", "comp_14 ... x2"]
    assert [row[0] for row in outermost[-2:]] == ["backward", "update"]
    columns = [
        re.search(r"  ([\d,]+) +([\d,-]+) +([\d,-]+)", line) for line in show.outline(model, shapes).splitlines()
    ]
    rows = [
        [int(cell.replace(",", "").replace("-", "0")) for cell in row.groups()]
        for row in columns
        if row and row.string[0] != " "
    ]
    total = show.summary(model, shapes).total
    assert list(map(sum, zip(*rows, strict=True))) == [total.operators, total.parameters, total.flops]
    assert ("  comp_12 ... x5", 5 * 10) in rows_of(model, open="backward")


def test_an_outline_leads_with_an_operator_that_refuses_its_inputs():
    net = exported()
    net.op.append(op("MatMul", ["x", "x"], "bad"))
    assert show.outline(net, {"x": (2, 3)}).splitlines()[3].startswith(f"op {len(net.op) - 1} (MatMul): ")


def test_a_layer_is_opened_by_its_names_end_or_a_pattern():
    assert ("  h.7 ... x12", 216) in rows_of(exported(), open="h.7")
    for pattern in "model.h.0.mlp", "mlp", "h.*.m?p", "mlp.up":
        assert any("(Gelu)" in name for name, _ in rows_of(exported(), open=[pattern]))
    with pytest.raises(ValueError, match=r'no layer "model\.h\.0\.mpl".*Did you mean "model\.h\.0\.mlp"'):
        show.outline(exported(), open="model.h.0.mpl")


@needs_dot
def test_a_repeat_is_drawn_once_without_constants_or_arrows_back():
    titles, arrows = picture_of(show.draw(exported()))
    assert f"h.0{TIMES}12" in titles and titles.count("Softmax") == 1 and "Shape" not in titles
    assert {("x", "Tanh"), ("Tanh", "norm"), ("mlp", "Add"), ("Add", "Sigmoid"), ("Log", "Add")} <= arrows
    assert ("Add", "norm") not in arrows
    assert "Shape" in picture_of(show.draw(exported(), constants=True, open="attn"))[0]


@needs_dot
def test_folding_can_be_turned_off_and_on():
    titles, arrows = picture_of(show.draw(exported(), fold=False))
    assert titles.count("Softmax") == 12 and ("Add", "Sqr") in arrows
    small = exported(blocks=2)
    assert {"Shape", "GivenTensorInt64Fill"} <= set(picture_of(show.draw(small))[0])
    assert f"h.0{TIMES}2" in picture_of(show.draw(small, fold=True))[0]


@needs_dot
def test_a_training_nets_gradients_and_updates_are_a_box_each():
    model, x = ModelHelper("deep"), "x"
    for number in range(30):
        x = brew.relu(model, brew.fc(model, x, f"update/{number}/fc", 4, 4), f"update/{number}/relu")
    titles, arrows = picture_of(show.draw(trained(model, model.net.AveragedLoss(x, "loss"))))
    assert {ends for ends in arrows if "backward" in ends} == {("AveragedLoss", "backward"), ("backward", "update")}
    assert f"update/0{TIMES}30" in titles and "FCGradient" not in titles
    assert "FCGradient" in picture_of(show.draw(model, open="backward/update/7"))[0]


@needs_dot
def test_around_a_blob():
    net = exported()
    scores = [each for each in net.op if each.type == "Softmax"][5].input[0]
    for depth, types in (1, "Add Softmax"), (2, "Add Softmax Log MatMul MatMul"):
        titles, _ = picture_of(show.draw(net, around=scores, depth=depth))
        assert sorted(title for title in titles if title[0].isupper()) == sorted(types.split())
    size = next(each for each in net.op if each.type == "Shape").output[0]
    assert {"Shape", "Max"} <= set(picture_of(show.draw(net, around=size, depth=1))[0])
    crowded = show.draw(net, around="x", depth=1000)
    assert crowded.to_string().count("<b>") == 80 and "Not drawn: 138 operators" in crowded.to_string()


@needs_dot
def test_a_large_nested_net_is_folded():
    net = NetDef(op=[op("Relu", "in", "x"), op("If", ["c"], [], then_net=exported())])
    titles, arrows = picture_of(show.draw(net))
    assert {"If", "then_net", f"h.0{TIMES}12"} <= set(titles) and ("Relu", "Tanh") in arrows


@needs_dot
def test_a_tangle_of_a_thousand_operators_is_a_few_boxes():
    rng = random.Random(0)
    types = ["Add", "Sub", "Mul", "Div"]
    net = NetDef(op=[op(rng.choice(types), [f"v{rng.randint(0, at)}", f"v{at}"], f"v{at + 1}") for at in range(1000)])
    titles, _ = picture_of(show.draw(net))
    assert len(titles) < 40
    assert sum(count for name, count in rows_of(net) if name[0] != " ") == 1000


def test_layers_that_all_read_each_other_keep_their_nearest_arrows():
    names = ["".join(letters) for letters in itertools.product("abcde", repeat=2)]
    net = NetDef(op=[op(f"Type{name}", ["x", *names[:at]], name) for at, name in enumerate(names)])
    drawing = show.draw(net, fold=True)
    kept = 1 + 2 + 3 * 22
    assert len(drawing.get_edges()) == kept + 25 + 1  # with those of the input and the output
    assert f"Not drawn: {25 * 24 // 2 - kept} long arrows" in drawing.to_string()


@needs_dot
def test_odd_scopes_stay_text():
    scope = '<b>"\\N&amp;]{}/'
    titles, _ = picture_of(show.draw(exported(scope=scope)))
    assert scope.format(0)[:-1] + f"{TIMES}12" in titles
    raw = exported(scope="qq{}/\x1b").SerializeToString().replace(b"qq", b"q\xff")
    assert show.outline(NetDef.FromString(raw)).replace("\n", "").isprintable()
    assert picture_of(show.draw(NetDef.FromString(raw)))


@needs_dot
def test_a_notebook_draws_a_large_net():
    assert f"h.0{TIMES}12" in core.Net(exported())._repr_html_()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
def test_graphviz_is_stopped(tmp_path, monkeypatch):
    (tmp_path / "dot").write_text(f"#!/bin/sh\nexec {shutil.which('sleep')} 30\n")
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    drawing, started = show.draw(exported()), time.monotonic()
    drawing.timeout = 0.2
    for attempt in (lambda: drawing.save(tmp_path / "net.svg"), drawing.create_png):
        with pytest.raises(TimeoutError, match=r"in 0\.2 s"):
            attempt()
    assert time.monotonic() - started < 20 and not (tmp_path / "net.svg").exists()


@pytest.mark.parametrize("seed", range(10))
def test_every_operator_of_a_random_training_net_is_counted_once(seed):
    built, _ = random_net(seed, length=60)
    old = NetDef(op=built.Proto().op)
    built.AddGradientOperators(["loss"])
    net = built.Proto()
    assert sum(count for name, count in rows_of(net) if name[0] != " ") == len(net.op)
    boxes = show.draw(net, fold=False, constants=True).to_string().count("<b>")
    assert boxes == len(net.op)
    assert "&#8722; " in show.draw_diff(net, old, fold=True).to_string()


def test_a_diff_groups_the_same_change_across_layers():
    old, new = exported(), exported(activation="Relu")
    for at, softmax in enumerate(each for each in new.op if each.type == "Softmax"):
        softmax.arg.add(name="axis", i=0 if at == 3 else 2)
    diff = show.diff(old, new)
    lines = str(diff).splitlines()
    assert lines[:4] == ["36 changes", "  added: 12 Relu", "  removed: 12 Gelu", "  changed: 12 Softmax"]
    assert [line.strip() for line in lines if "more like it" in line] == [
        "and 10 more like it, in model.h.*.attn",
        "and 11 more like it, in model.h.*.mlp",
        "and 11 more like it, in model.h.*.mlp",
    ]
    assert lines[-1].endswith("# axis: default -> 0") and len(diff.listing().splitlines()) == 36


@needs_dot
def test_a_large_diffs_drawing_opens_the_layer_that_changed():
    new = exported()
    [each for each in new.op if each.type == "Gelu"][4].type = "Relu"
    titles, arrows = picture_of(show.draw_diff(exported(), new))
    assert {f"h.0{TIMES}4", "h.4", f"h.5{TIMES}7"} <= set(titles) and "Softmax" not in titles
    assert {("FC", "+ Relu"), ("FC", "\N{MINUS SIGN} Gelu"), ("\N{MINUS SIGN} Gelu", "FC")} <= arrows
