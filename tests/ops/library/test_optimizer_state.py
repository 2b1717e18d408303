"""An optimizer's state may start as integers, as `np.full(shape, 0)` makes it."""

import numpy as np
import pytest
from calls import assert_close, holding, make

from netbrew.proto import caffe2_pb2

F = np.float32
TABLE = (5, 19)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.float64])
@pytest.mark.parametrize(
    ("type", "inputs", "outputs", "shape"),
    [
        ("Adagrad", "w m g lr", "w m", TABLE),
        ("SparseAdagrad", "w m ids rows lr", "w m", TABLE),
        ("RowWiseSparseAdagrad", "w m ids rows lr", "w m", TABLE[:1]),
        ("MomentumSGD", "g m lr", "w m", TABLE),
        ("MomentumSGDUpdate", "g m lr w", "step m w", TABLE),
        ("SparseMomentumSGDUpdate", "rows m lr w ids", "step m w", TABLE),
        ("RmsProp", "g m v lr", "w m v", TABLE),
        ("Adam", "w m v g lr iteration", "w m v", TABLE),
        ("SparseAdam", "w m v ids rows lr iteration", "w m v", TABLE),
        ("Adadelta", "w m v g lr", "w m v", TABLE),
        ("SparseAdadelta", "w m v ids rows lr", "w m v", TABLE),
        ("Ftrl", "w m g", "w m", (*TABLE, 2)),
        ("SparseFtrl", "w m ids rows", "w m", (*TABLE, 2)),
    ],
)
def test_it_steps_as_from_the_same_floats(type, inputs, outputs, shape, dtype):
    rng = np.random.default_rng(0)
    feeds = {"w": rng.standard_normal(TABLE, F), "g": rng.standard_normal(TABLE, F), "lr": F([-0.1])}
    feeds |= {"ids": np.int64([3, 0, 3]), "rows": feeds["g"][:3], "iteration": np.int64([0])}
    state, net = rng.integers(0, 3, shape), caffe2_pb2.NetDef(name="step", op=[make(type, inputs, outputs)])
    got, wanted = (holding(m=state.astype(each), v=state.astype(each), **feeds) for each in (dtype, F))
    for space in got, wanted:
        space.create_net(net)
        for _ in range(3):
            space.run_net("step")
    for name in outputs.split():
        assert_close(got.fetch_blob(name), wanted.fetch_blob(name), 0, 0)
