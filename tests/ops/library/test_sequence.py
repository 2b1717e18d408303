"""What the samples of the sequence operators leave out."""

import numpy as np
import pytest

from netbrew import ops
from netbrew.net.core import CreateOperator

LENGTHS = np.array([2, 0, 1], np.int64)


def run(type, *inputs, outputs=1, **arguments):
    names = [f"in{index}" for index in range(len(inputs))]
    return ops.evaluate(CreateOperator(type, names, [f"out{index}" for index in range(outputs)], **arguments), inputs)


def test_strings_are_padded_with_empty_ones():
    (packed,) = run("PackSegments", LENGTHS, np.array([b"a", b"bc", b"d"], object))
    assert packed.tolist() == [[b"a", b"bc"], [b"", b""], [b"d", b""]]
    assert run("UnpackSegments", LENGTHS, packed)[0].tolist() == [b"a", b"bc", b"d"]


def test_padding_with_minus_infinity():
    (packed,) = run("PackSegments", LENGTHS, np.array([1, 2, 3], np.float32), pad_minf=True)
    assert packed.tolist() == [[1, 2], [-np.inf, -np.inf], [3, -np.inf]]


@pytest.mark.parametrize("lengths", [[4, -1, 0], [2**63 - 1, 2**63 - 1, 5], [1, 1, 0]])
def test_lengths_are_checked_when_the_width_is_given(lengths):
    with pytest.raises(ops.DataError, match="add up to the 3 rows"):
        run("PackSegments", np.array(lengths, np.int64), np.ones(3, np.float32), max_length=2)


def test_mask_takes_any_mark():
    marks = np.array([-(2**63), 1, 2**63 - 1], np.int64)
    (masked,) = run("SequenceMask", np.ones((3, 2), np.float32), marks, mode="sequence", fill_val=0.0)
    assert masked.tolist() == [[0, 0], [1, 0], [1, 1]]


def test_link_window_sees_several_earlier_states():
    """Fibonacci's numbers, from two initial rows."""
    history, last, _ = run(
        "RecurrentNetwork",
        np.zeros((5, 1), np.float32),
        np.ones((2, 1, 1), np.float32),
        outputs=3,
        step_net='op { type: "ReduceFrontSum" input: "earlier" output: "next" }',
        recurrent_states=["numbers"],
        initial_recurrent_state_ids=[1],
        link_internal=["earlier", "next"],
        link_external=["numbers", "numbers"],
        link_offset=[0, 2],
        link_window=[2, 1],
        alias_src=["numbers", "numbers"],
        alias_offset=[0, -1],
    )
    assert history.ravel().tolist() == [1, 1, 2, 3, 5, 8, 13]
    assert last.tolist() == [[[13]]]


def test_step_net_that_is_no_net():
    with pytest.raises(ops.OperatorError, match="step_net must be a NetDef"):
        run("RecurrentNetwork", np.zeros((5, 1), np.float32), step_net="op {")
