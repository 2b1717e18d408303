"""Schedules for 64 threads: their work and memory are counted, and their results are checked."""

import collections
import concurrent.futures
import threading

import numpy as np
import pytest
from calls import apply, assert_close, make
from numpy.lib.stride_tricks import sliding_window_view

from netbrew import ops
from netbrew.net import core, workspace
from netbrew.ops._cpu import PANEL, executor, run_kernel, schedule
from netbrew.ops._cpu import contraction_kernel as job
from netbrew.ops._cpu.atomics import fetch_add, give_way, load_acquire
from netbrew.ops._ir import Steps, TensorType, lower
from netbrew.ops._schema import Call
from netbrew.ops.kit import Flat, kernel

THREADS = 64


def code_of(op_def, *inputs, threads=THREADS):
    """An operator's code, for inputs given as shapes of floats or as arrays."""
    types = [
        TensorType.of(each, np.dtype(np.float32)) if type(each) is tuple else TensorType.of(each.shape, each.dtype)
        for each in inputs
    ]
    if "weight" in op_def.input:
        types[1] = types[1].but(constant=True, may_be_constant=True)
    return schedule(lower(Call(op_def), types, [True] * len(op_def.output), threads, 0).nodes, threads).code


def threads_of(code, step):
    work = code.words[step.position + executor.WORK]
    return min(work, executor.share_out(step.cost, THREADS, Steps.part_cost)[0])


def speedup(code):
    """Over one thread, if each step's cost were divided evenly among the threads that share it."""
    return sum(step.cost for step in code.steps) / sum(step.cost / threads_of(code, step) for step in code.steps)


@pytest.mark.parametrize("present", [1, 5, THREADS])
@pytest.mark.parametrize("split", [1, 7])
def test_claiming_is_linear_in_the_parts(monkeypatch, present, split):
    memory, reads, done = collections.defaultdict(int), collections.Counter(), []

    def load(address, index):
        reads[address] += 1
        return memory[address, index]

    def store(address, index, value):
        memory[address, index] = value
        return True

    def add(address, index, amount):
        memory[address, index] += amount
        return memory[address, index] - amount

    def run_part(step, part, parts, thread, outcome):
        done.append(part)
        memory[outcome, executor.STATUS] = executor.DONE
        if len(done) == 1:  # the workers come while the caller is in its first part
            for worker in range(1, present):
                executor._take_parts(0, memory[0, executor.TICKET], worker, worker)

    fakes = {"load_acquire": load, "store_release": store, "fetch_add": add, "run_part": run_part}
    for name, fake in (*fakes.items(), ("compare_exchange", lambda at, index, old, new: store(at, index, new))):
        monkeypatch.setattr(executor, name, fake)
    assert executor._share(-1, THREADS, split, 0, -2)
    assert sorted(done) == list(range(THREADS * split))
    assert reads.total() <= 12 * THREADS * split


@pytest.mark.parametrize("callers", [1, 3, 8, THREADS])
def test_callers_divide_the_workers_evenly(callers):
    shares = collections.defaultdict(list)
    for thread in range(THREADS):
        caller, share = executor.seat(thread, callers)
        shares[caller].append(share)
    assert all(own == list(range(len(own))) for own in shares.values())
    assert {len(own) for own in shares.values()} <= {THREADS // callers, -(-THREADS // callers)}


@kernel(split="met")
def meet(met: Flat, counter: int, expected: int, start: int, stop: int) -> None:
    """Each part waits until so many are running at once, but not for ever."""
    fetch_add(counter, 0, 1)
    for _ in range(20_000_000):
        if load_acquire(counter, 0) >= expected:
            met[start] = 1
            break
        give_way()


def test_callers_at_the_same_time_each_have_workers():
    ops.set_num_threads(6)
    counter, barrier = np.zeros(1, np.int64), threading.Barrier(2)

    def call(_):
        met = np.zeros(3, np.int64)
        barrier.wait()
        run_kernel(meet, met, counter.ctypes.data, 6, cost=3 * Steps.part_cost)
        return met.tolist()

    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        assert list(threads.map(call, range(2))) == [[1, 1, 1]] * 2


def test_a_predictor_gives_the_same_bits_however_many_call_it(monkeypatch):
    ops.set_num_threads(8)
    monkeypatch.setattr(Steps, "part_cost", 500)
    init, net = core.Net("init"), core.Net("predict")
    for layer, source in enumerate(["x", "h0"]):
        net.Tanh(net.FC([source, *(init.GaussianFill([], shape=shape) for shape in ([96, 96], [96]))]), f"h{layer}")
    predictor, x = workspace.Predictor(init, net), np.random.default_rng(0).standard_normal((40, 96), np.float32)
    alone = predictor.run({"x": x})
    with concurrent.futures.ThreadPoolExecutor(11) as threads:
        for result in threads.map(lambda _: predictor.run({"x": x}), range(200)):
            np.testing.assert_array_equal(result, alone)


@pytest.mark.parametrize(
    ("units", "K"), [(1024, 1024), (4096, 1000), (50257, 768), (1000, 2048), (128, 100_352), (10, 600_000)]
)
def test_one_row_of_fc_is_shared_by_all_threads(units, K):
    units *= max(1, PANEL // 16)  # a thread takes whole panels, which are wider with AVX-512
    code = code_of(make("FC", "x weight b"), (1, K), (units, K), (units,))
    (step,) = (step for step in code.steps if step.kernel is job.multiply)
    jobs = step.arguments["jobs"]
    sizes = (jobs[:, job.END_PANEL] - jobs[:, job.FIRST_PANEL]) * (jobs[:, job.END_BLOCK] - jobs[:, job.FIRST_BLOCK])
    sizes *= jobs[:, job.END_ROW] - jobs[:, job.FIRST_ROW]
    shares = [share.sum() for share in np.array_split(sizes, threads_of(code, step))]
    assert len(shares) == THREADS
    assert sum(shares) / max(shares) >= THREADS * 0.7


def test_long_sums_of_fc_round_alike_in_every_batch():
    rng = np.random.default_rng(0)
    x, w, b = (rng.standard_normal(shape, np.float32) for shape in ((5, 50_001), (20, 50_001), 20))
    ops.set_num_threads(1)
    whole = apply("FC", x, w, b)
    assert_close(whole, np.float32(x.astype(float) @ w.T + b), atol=2e-3)
    ops.set_num_threads(THREADS)
    np.testing.assert_array_equal(apply("FC", x[3:4], w, b), whole[3:4])


def test_one_row_of_softmax_is_shared_and_keeps_its_bits():
    assert speedup(code_of(make("Softmax", "x"), (1, 2**20))) >= 0.9 * THREADS
    for shape in (1, 50_257), (3, 40_961), (1, 32_768):
        x = np.random.default_rng(0).standard_normal(shape, np.float32) * 4
        x[0, 1000:9000] = -np.inf
        ops.set_num_threads(1)
        alone = apply("Softmax", x)
        assert_close(alone, np.exp(x) / np.exp(x).sum(1, keepdims=True), atol=1e-12)
        ops.set_num_threads(THREADS)
        assert len(code_of(make("Softmax", "x"), shape).steps) > 1
        np.testing.assert_array_equal(apply("Softmax", x), alone)
        x[0, -1] = np.nan
        assert np.isnan(apply("Softmax", x)).all(1).tolist() == [True] + [False] * (len(x) - 1)


@pytest.mark.parametrize(("channels", "side"), [(64, 56), (256, 28), (512, 14)])
def test_winograds_gradient_needs_little_memory_for_each_thread(channels, side):
    op_def = make("ConvGradient", "x w dy", "dw", kernel=3, pad=1, no_bias=1, order="NHWC")
    shapes = (32, side, side, channels), (channels, 3, 3, channels), (32, side, side, channels)
    few, many = (code_of(op_def, *shapes, threads=threads) for threads in (2, THREADS))
    assert sum(many.scratch.values()) <= 2 * sum(few.scratch.values()) + THREADS * 2.2e6
    assert speedup(many) >= 0.9 * THREADS


@pytest.mark.parametrize(("channels", "units"), [(100, 197), (203, 40)])
def test_winograds_gradient_by_blocks_of_the_filter(channels, units):
    ops.set_num_threads(THREADS)
    rng = np.random.default_rng(0)
    x, dy = (rng.standard_normal((5, 15, 16, size), np.float32) for size in (channels, units))
    x[1, 5, 6, channels // 2], dy[3, 0, 0, -1] = 1e9, 1e7  # only some blocks' patches are uneven
    w, how = np.zeros((units, 3, 3, channels), np.float32), {"kernel": 3, "pad": 1, "no_bias": 1, "order": "NHWC"}
    (step, *_) = code_of(make("ConvGradient", "x w dy", "dw", **how), x, w, dy).steps
    assert step.arguments["uneven"].shape[0] >= 4
    windows = sliding_window_view(np.pad(x.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    wanted, size = (np.tensordot(a, b, [(0, 1, 2)] * 2) for a, b in ((dy, windows), (abs(dy), abs(windows))))
    found = apply("ConvGradient", x, w, dy, **how).transpose(0, 3, 1, 2)
    assert (abs(found - wanted) <= 3e-5 * size).all()


def test_each_sparse_id_is_read_by_one_thread():
    ids = np.random.default_rng(0).zipf(1.2, 200_000) % 5000
    op_def, one = make("ScatterWeightedSum", "table one ids rows one", "table"), np.ones(1, np.float32)
    rows = np.random.default_rng(1).integers(-9, 9, (len(ids), 4)).astype(np.float32)
    inputs = np.zeros((5000, 4), np.float32), one, ids, rows, one
    few, many = (code_of(op_def, *inputs, threads=threads) for threads in (1, THREADS))
    assert sum(many.scratch.values()) <= 1.25 * sum(few.scratch.values())
    assert speedup(many) >= 0.8 * THREADS


@pytest.mark.parametrize("threads", [1, 3, 5, THREADS])
@pytest.mark.parametrize("distinct", [1, 2, 5000])
def test_sparse_ids_are_dealt_to_any_number_of_threads(threads, distinct):
    ids = np.random.default_rng(0).zipf(1.2, 200_000) % distinct
    rows, one = np.random.default_rng(1).integers(-9, 9, (len(ids), 4)).astype(np.float32), np.ones(1, np.float32)
    op_def = make("ScatterWeightedSum", "table one ids rows one", "table")
    inputs = np.zeros((5000, 4), np.float32), one, ids, rows, one
    ops.set_num_threads(threads)
    np.add.at(wanted := np.zeros((5000, 4), np.float32), ids, rows)
    np.testing.assert_array_equal(ops.evaluate(op_def, inputs)[0], wanted)
    ids[[150_000, 70_000]] = 5000, -1
    with pytest.raises(ops.DataError, match="-1 at position 70000"):
        ops.evaluate(op_def, inputs)


def test_threads_that_cannot_start_are_done_without(monkeypatch):
    start, x = threading.Thread.start, np.random.default_rng(0).standard_normal(1 << 20, np.float32)

    def limited(thread):
        if thread.name == "netbrew-3":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", limited)
    ops.set_num_threads(11)
    with pytest.warns(RuntimeWarning, match="runs on 3 threads, and not 11"):
        (y,) = ops.evaluate(make("Negative", "x", "y"), [x])
    np.testing.assert_array_equal(y, -x)
