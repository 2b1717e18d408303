"""Pattern rules, among them the cases that other frameworks' rewriters get wrong."""

import functools

import numpy as np
import pytest
from random_nets import interpret, random_net

from netbrew import ops
from netbrew.net import core
from netbrew.proto import caffe2_pb2, make_argument
from netbrew.transforms import Graph, Pipeline, Skip, TransformError, rewrite
from netbrew.transforms._graph import sites
from netbrew.transforms._rewriting.report import Miss, Report


@rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)))
def swish(op, x):
    return op.Swish(x)


@rewrite(lambda op, x, a, b: op.Scale(op.Scale(x, scale=a), scale=b))
def merge_scales(op, x, a, b):
    return op.Scale(x, scale=a * b)


@rewrite(lambda op, x, w, b=None, *, factor, conv: op.Scale(op.Conv(x, w, b, **conv), scale=factor))
def fold_scale(op, x, w, b, factor, conv):
    return op.Conv(x, op.init.Scale(w, scale=factor), b and op.init.Scale(b, scale=factor), **conv)


@rewrite(lambda op, x, w, b: op.Add(op.MatMul(x, w, trans_b=1), b, broadcast=1))
def matmul_add_to_fc(op, x, w, b):
    if x.ndim != 2 or w.ndim != 2 or b.shape != w.shape[:1]:
        return Skip(f"FC needs shapes (M, K), (N, K) and (N,), got {x}, {w} and {b}")
    return op.FC(x, w, b)


@pytest.fixture
def net():
    return core.Net("ruled")


def types(net):
    return [op.type for op in net.Proto().op]


def apply(rule, net, results, init=None, shapes=None, **options):
    """Apply the rule, and check the named results on inputs of the given shapes."""
    rng = np.random.default_rng(0)
    feeds = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in (shapes or {"x": (5,)}).items()}

    def run():
        return interpret(net.Proto(), (interpret(init.Proto(), {}) if init else {}) | feeds)

    before = run()
    report = rule.apply(net.Proto(), shapes, init_net=init and init.Proto(), **options)
    after = run()
    for name in results.split():
        np.testing.assert_allclose(after[name], before[name], rtol=1e-5, atol=1e-6, err_msg=name)
    return report


def test_one_match_feeds_the_next(net):
    for _ in range(3):
        net.Mul(["x", net.Sigmoid("x", "gate")], "x")
    assert apply(swish, net, "x").applied == 3 and types(net) == ["Swish"] * 3


def test_a_match_may_include_what_an_earlier_one_made(net):
    for factor in (2, 3, 4, 5):
        net.Scale("x", "x", scale=factor)
    assert apply(merge_scales, net, "x").applied == 3 and net.Proto().op[0].arg[0].f == 120


@pytest.mark.parametrize("source", ["x", "h"])
def test_an_input_overwritten_inside_the_match(net, source):
    net.Cos("x", "h")
    net.Scale(source, "t", scale=2)
    net.Exp(source, source)
    net.Scale("t", "y", scale=3)
    assert apply(merge_scales, net, "x h y").applied == 1


def test_one_name_with_two_values_is_not_one_operand(net):
    net.Sigmoid("x", "gate")
    net.Mul([net.Exp("x", "x"), "gate"], "y")
    report = apply(swish, net, "y")
    assert report.applied == 0 and "another version" in str(report)


@pytest.mark.parametrize("in_pattern", [{}, {"alpha": 0.01}])
@pytest.mark.parametrize(("in_net", "applied"), [({}, 1), ({"alpha": 0.01}, 1), ({"alpha": 0.2}, 0)])
def test_an_omitted_argument_equals_its_default(net, in_pattern, in_net, applied):
    net.LeakyRelu("x", "y", use_cudnn=True, **in_net)
    report = rewrite(lambda op, x: op.LeakyRelu(x, **in_pattern))(lambda op, x: op.Relu(x)).apply(net)
    assert report.applied == applied and (applied or "has alpha=0.2" in str(report))


@pytest.mark.parametrize("in_pattern", [{"kernel": 3}, {"kernels": [3, 3]}, {"kernel_h": 3, "kernel_w": 3, "pad": 0}])
@pytest.mark.parametrize(
    ("in_net", "applied"),
    [
        ({"kernel": 3, "strides": [1, 1]}, 1),
        ({"kernels": [3, 3], "pads": [0] * 4, "order": "NCHW"}, 1),
        ({"kernel_h": 3, "kernel_w": 1}, 0),
        ({"kernel": 3, "stride_h": 1, "stride_w": 2}, 0),
    ],
)
def test_all_spellings_of_a_window_match(net, in_pattern, in_net, applied):
    net.Conv(["x", "w"], "y", **in_net)
    assert rewrite(lambda op, x, w: op.Conv(x, w, **in_pattern))(lambda op, x: x).apply(net).applied == applied


def test_matched_operators_need_not_be_neighbours_and_outputs_keep_their_names(net):
    net.Sigmoid("x", "gate")
    net.Cos("x", "other")
    net.AddExternalOutput(net.Mul(["gate", "x"], "y"))
    assert apply(swish, net, "y other").applied == 1
    assert [(op.type, *op.output) for op in net.Proto().op] == [("Cos", "other"), ("Swish", "y")]
    assert net.Proto().external_output == ["y"]


def test_an_output_that_is_replaced_by_an_input_is_copied(net):
    net.Negative(net.Negative("x", "t"), "y")
    assert apply(rewrite(lambda op, x: op.Negative(op.Negative(x)))(lambda op, x: x), net, "x y").applied == 1
    assert types(net) == ["Copy"]


def two_convolutions(net):
    init = core.Net("init")
    init.Const(np.linspace(-1, 1, 36).reshape(2, 2, 3, 3), "w")
    init.Const([0.5, -2.0], "b")
    net.Scale(net.Conv(["x", "w", "b"], "y", kernel=3, strides=[2, 1]), "y", scale=2)
    net.Scale(net.Conv(["x", "w"], "z", kernel=3, pad=1), "z", scale=-3)
    return init


IMAGE = {"x": (1, 2, 5, 5)}


def test_two_matches_that_share_a_weight_each_get_their_own(net):
    init = two_convolutions(net)
    assert apply(fold_scale, net, "y z", init, IMAGE).applied == 2
    first, second = net.Proto().op
    assert first.input[1] != second.input[1] and types(init) == ["GivenTensorFill"] * 3
    assert net.Proto().external_input == ["x", *first.input[1:], second.input[1]]


def test_with_no_init_net_only_hoisted_operators_go_in_the_net(net):
    @rewrite(lambda op, x, w, *, factor, conv: op.Scale(op.Conv(x, w, **conv), scale=factor))
    def move_scale(op, x, w, factor, conv):
        return op.Conv(x, op.hoisted.Scale(w, scale=factor), **conv)

    two_convolutions(net)
    shapes = IMAGE | {"w": (2, 2, 3, 3), "b": (2,)}
    assert "there is no init net" in str(apply(fold_scale, net, "y z", None, shapes))
    assert apply(move_scale, net, "y z", None, shapes).applied == 1
    assert types(net) == ["Conv", "Scale", "Scale", "Conv"]


def test_a_weight_that_the_net_updates_is_never_folded(net):
    init = two_convolutions(net)
    net.Tanh("w", "w")
    report = apply(fold_scale, net, "y z w", init, IMAGE)
    assert 'makes once of "w", which isn\'t constant' in str(report) and types(init) == ["GivenTensorFill"] * 2


def test_a_skip_leaves_nothing_behind(net):
    init = two_convolutions(net)
    before = str(net.Proto()), str(init.Proto())

    @rewrite(lambda op, x, w, b=None, **conv: op.Conv(x, w, b, **conv))
    def regret(op, x, w):
        op.Add(op.Relu(x), op.init.Relu(op.init.Abs(w)))
        return Skip("on second thoughts")

    assert len(regret.apply(net, init_net=init).skipped) == 2 and (str(net.Proto()), str(init.Proto())) == before


def matmuls(net, count):
    for number in range(count):
        net.Add([net.MatMul(["x", "w"], f"h{number}", trans_b=1), "b"], f"y{number}", broadcast=1)
    return {"x": (2, 3), "w": (4, 3), "b": (4,)}


def test_the_report_groups_misses_that_differ_only_in_names_and_numbers():
    misses = [Miss("op 0", '"y" is kept')]
    misses += [Miss(f"op {at}", f'"h{at}" (4, {at}) is also read by op {at + 1} (Sum)') for at in range(1, 13)]
    misses += [Miss("op 20", '"g" is also read by op 21 (Int8Sum)')]
    assert str(Report("rule", misses=misses)).splitlines() == [
        "0 applied; 14 skipped",
        '  at op 1: "h1" (4, 1) is also read by op 2 (Sum) (and 11 more like it)',
        '  at op 0: "y" is kept',
        '  at op 20: "g" is also read by op 21 (Int8Sum)',
    ]
    near = [Miss(miss.place, miss.reason, 0.5) for miss in misses] + [Miss("op 30", misses[1].reason, 0.25)]
    assert str(Report("rule", misses=near)).endswith("is also read by op 2 (Sum) (and 11 more like it)")
    various = [Miss("op 0", reason) for reason in "abcdefg"]
    assert str(Report("rule", misses=various)).endswith("at op 0: e\n  and 2 more, for other reasons")


def test_the_report_says_what_was_skipped(net):
    shapes = matmuls(net, 3)
    net.Sum(["h2", "y0"], "total")
    report = apply(matmul_add_to_fc, net, "total y1 y2", None, shapes)
    assert str(report) == '2 applied; 1 skipped at op 5: "h2" is also read by op 6 (Sum)'


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, 'the shape of "x" is unknown: pass shapes'),
        ({"shapes": {"x": (2, 3), "w": (4, 3), "b": (1,)}}, 'got "x" (2, 3), "w" (4, 3) and "b" (1,)'),
        ({"keep": "h0"}, '"h0" is kept: it is in keep'),
    ],
)
def test_guards_and_keep(net, options, says):
    matmuls(net, 1)
    assert says in str(matmul_add_to_fc.apply(net, **options)) and types(net) == ["MatMul", "Add"]


def test_the_nearest_miss_comes_first(net):
    rule = rewrite(lambda op, x: op.Exp(op.Sin(op.Abs(x))))(lambda op, x: x)
    assert "it has no Exp" in str(rule.apply(net))
    net.Exp("x", "far")
    net.Exp(net.Sin(net.Relu("x", "a"), "b"), "near")
    says = '0 applied; the nearest miss is at op 3: op 2 (Sin) reads "a" from op 1 (Relu), and not from Abs'
    assert str(rule.apply(net)) == says


def test_legacy_broadcasting_does_not_commute(net):
    net.Mul([net.Sigmoid("x", "gate"), "x"], "y", broadcast=1)
    rule = rewrite(lambda op, x, **rest: op.Mul(x, op.Sigmoid(x), **rest))(lambda op, x: op.Swish(x))
    assert rule.apply(net).applied == 0


def test_a_guard_sees_each_order_of_commutative_operands(net):
    @rewrite(lambda op, x, c: op.Mul(x, c))
    def to_scale(op, x, c):
        return Skip() if c.array() is None else op.Scale(x, scale=c.array().item())

    net.Mul([net.Const([3.0], "c"), "x"], "y")
    assert apply(to_scale, net, "y").applied == 1 and types(net) == ["Scale"]


def test_further_inputs_and_a_capture_used_twice(net):
    @rewrite(lambda op, a, b, s, *more: op.Sum(op.Scale(a, scale=s), op.Scale(b, scale=s), *more))
    def factor_out(op, a, b, s, *more):
        return op.Sum(op.Scale(op.Add(a, b), scale=s), *more)

    net.Sum(["x", net.Scale("x", scale=2), net.Scale(net.Sin("x"), scale=2)], "y")
    net.Sum([net.Scale("x", scale=2), net.Scale("x", scale=3)], "z")
    assert apply(factor_out, net, "y z").applied == 1


@rewrite(lambda op, x, u, v: (op.MatMul(x, u), op.MatMul(x, v)))
def merge_matmuls(op, x, u, v):
    return op.Split(op.MatMul(x, op.hoisted.Concat(u, v, axis=1)), axis=1, split=[u.shape[1], v.shape[1]], outputs=2)


def test_several_results(net):
    net.Relu(net.MatMul(["x", "u"], "p"), "p")
    net.MatMul(["x", "v"], "q")
    assert apply(merge_matmuls, net, "p q", None, {"x": (2, 3), "u": (3, 4), "v": (3, 2)}).applied == 1
    assert types(net) == ["Concat", "MatMul", "Split", "Relu"]


def test_results_that_depend_on_each_other_are_not_merged(net):
    net.MatMul(["x", net.Relu(net.MatMul(["x", "u"], "p"), "v")], "q")
    report = apply(merge_matmuls, net, "q", None, {"x": (3, 3), "u": (3, 3)})
    assert report.applied == 0 and "needs a result before" in str(report)


def test_an_unread_output_is_kept_unless_the_pattern_names_it(net):
    net.Relu(net.Dropout("x", ["d", "mask"], is_test=1)[0], "y")
    silent = rewrite(lambda op, x: op.Dropout(x, is_test=1))(lambda op, x: x)
    naming = rewrite(lambda op, x: op.Dropout(x, is_test=1, outputs=2)[0])(lambda op, x: x)
    assert '"mask" is kept' in str(silent.apply(net)) and naming.apply(net, keep=["mask"]).applied == 0
    assert apply(naming, net, "y").applied == 1 and types(net) == ["Relu"]


@pytest.mark.parametrize(("between", "applied"), [("Relu", 1), ("Summarize", 0)])
def test_impure_operators_keep_their_order(net, between, applied):
    net.Summarize("x", "summary")
    getattr(net, between)("x", "other")
    net.Abs("summary", "y")
    assert rewrite(lambda op, x: op.Abs(op.Summarize(x)))(lambda op, x: op.Summarize(x)).apply(net).applied == applied


def test_nothing_moves_past_an_operator_that_may_write_any_blob(net):
    net.Scale("x", "t", scale=2)
    net.Load([], [], db="weights", db_type="minidb", load_all=1)
    net.Scale("t", "y", scale=3)
    assert "op 1 (Load) runs amid the match" in str(merge_scales.apply(net))


def test_rules_reach_into_nested_nets_and_past_unknown_operators(net):
    for number in range(2):
        net.Mul(["x", net.Sigmoid("x", f"gate{number}")], f"y{number}")
    outer = caffe2_pb2.NetDef(name="outer")
    outer.op.add(type="Unheard", input=["flag"], arg=[make_argument("nets", [net.Proto()])])
    outer.op.add(type="Abs", input=["gate1"], output=["z"])
    report = swish.apply(outer)
    assert [op.type for op in outer.op[0].arg[0].nets[0].op] == ["Swish", "Sigmoid", "Mul"]
    assert report.applied == 1 and 'nested net "ruled' in str(report)


def test_a_new_operator_has_the_device_and_site_of_the_old_and_names_the_rule(net):
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 1)):
        net.Mul(["x", net.Sigmoid("x")], "y")
    site = sites.site_of(net.Proto(), 1)
    swish.apply(net)
    assert net.Proto().op[0].device_option.device_id == 1
    assert sites.site_of(net.Proto(), 0) == f"{site}, by the rule swish"


@pytest.mark.parametrize(
    ("pattern", "replacement", "says"),
    [
        (lambda op, x: x, None, "must return outputs"),
        (lambda op, x, y: op.Relu(x), None, "doesn't use its parameter y"),
        (lambda op, x: op.Add(x, 1.0), None, "is 1.0"),
        (lambda op, x: op.Scale(x, scal=2), None, 'Did you mean "scale"'),
        (lambda op, x, s: op.MaxPool(x, stride_h=s), None, "capture stride"),
        (lambda op, x: op.Relu(x), lambda op, a, b: a, r"takes \(a, b\)"),
        (lambda op, x: op.Relu(x), lambda op, x: "x", "must return 1 Value"),
        (lambda op, x: op.Relu(x), lambda op, x: op.Reluu(x), 'invalid.*Did you mean "Relu"'),
        (lambda op, x: op.Relu(x), lambda op, x: op.Add(x), "takes 2 inputs"),
    ],
)
def test_faulty_rules_are_refused(net, pattern, replacement, says):
    net.Relu("x", "y")
    before = str(net.Proto())
    with pytest.raises(ops.NetError, match=f"(?s){says}"):
        rewrite(pattern)(replacement).apply(net)
    assert str(net.Proto()) == before


IDENTITIES = Pipeline(
    [
        rewrite(lambda op, x: op.Copy(x))(lambda op, x: x),
        rewrite(lambda op, x: op.Tanh(op.Sqr(x)))(lambda op, x: op.Tanh(op.Mul(x, x))),
        rewrite(lambda op, a, b: op.Sub(a, b))(lambda op, a, b: op.Add(op.Negative(b), a)),
        rewrite(lambda op, x, w, **conv: op.Relu(op.Conv(x, w, **conv)))(
            lambda op, x, w, **conv: op.Relu(op.Negative(op.Conv(x, op.init.Negative(w), **conv)))
        ),
        rewrite(lambda op, x: (op.Tanh(x), op.Sigmoid(x)))(lambda op, x: (op.Tanh(x), op.Sigmoid(x))),
        rewrite(lambda op, x, y, s: op.Mul(op.Scale(x, scale=s), y))(
            lambda op, x, y, s: op.Scale(op.Mul(x, y), scale=s)
        ),
    ]
)


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("seed", range(12))
def test_true_rules_keep_the_values_and_gradients_of_random_nets(seed, when):
    results = []
    for rules in (Pipeline([]), IDENTITIES):
        net, feeds = random_net(seed, length=24)
        inputs = Graph(net.Proto()).inputs
        report = rules.apply(net) if when == "before" else None
        found = {str(name): str(at) for name, at in net.AddGradientOperators(["loss"]).items() if name in inputs}
        report = report or rules.apply(net, keep=["loss", *found.values()])
        blobs = interpret(net.Proto(), feeds)
        results.append({name: blobs[at] for name, at in found.items()} | {"loss": blobs["loss"]})
    assert report.applied and results[0].keys() == results[1].keys()
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, rtol=1e-9, atol=1e-12, err_msg=name)


@rewrite(lambda op, *xs: op.Sum(*[op.Negative(x) for x in xs]))
def negate_once(op, *xs):
    return op.Negative(op.Sum(*xs))


@pytest.mark.parametrize("count", [1, 2, 5, 1200])
def test_a_comprehension_matches_any_number_of_inputs(net, count):
    net.Sum([net.Negative(net.Scale("x", scale=at / count)) for at in range(count)], "y")
    assert negate_once.apply(net).applied == 1
    assert types(net)[count:] == ["Sum", "Negative"] and len(net.Proto().op[count].input) == count


def test_all_the_inputs_must_be_alike(net):
    net.Sum([net.Negative("x"), net.Relu("x"), net.Negative("x")], "y")
    assert "(Relu), and not from Negative" in str(apply(negate_once, net, "y"))


def test_alike_parts_capture_arguments_each_and_together(net):
    @rewrite(
        lambda op, first, xs, factors, alpha: op.Relu(
            op.Sum(first, *[op.Elu(op.Scale(x, scale=s), alpha=alpha) for x, s in zip(xs, factors, strict=True)])
        )
    )
    def record(op, first, xs, factors, alpha):
        return Skip(f"{first.name} {[x.name for x in xs]} {factors} {alpha}")

    net.Relu(net.Sum(["z", *(net.Elu(net.Scale(x, scale=s), alpha=0.5) for x, s in [("a", 2), ("b", 3), ("a", 4)])]))
    assert record.apply(net).skipped[0].reason == "z ['a', 'b', 'a'] (2.0, 3.0, 4.0) 0.5"


def test_alike_results_are_all_taken_at_once(net):
    @rewrite(lambda op, x, ws: [op.MatMul(x, w) for w in ws])
    def one_product(op, x, ws):
        if len(ws) < 2:
            return Skip("it is alone")
        wide = op.MatMul(x, op.Concat(*ws, axis=1))
        return op.Split(wide, axis=1, split=[w.shape[1] for w in ws], outputs=len(ws))

    for name in "abcde":
        net.Tanh(net.MatMul(["z" if name == "c" else "x", name]), f"{name}_out")
    shapes = {"x": (2, 3), "z": (2, 3)} | {name: (3, size) for size, name in enumerate("abcde", 1)}
    assert apply(one_product, net, "a_out b_out c_out d_out e_out", None, shapes).applied == 1
    assert types(net).count("MatMul") == 2


def test_alike_parts_in_a_chain_are_refused():
    with pytest.raises(TransformError, match="must be the inputs of one operator, or results"):
        rewrite(lambda op, x, *ys: functools.reduce(op.Add, ys, x))
