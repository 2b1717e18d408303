"""Layers that move values about. Sizes are read when the net runs, so that it takes any."""

from collections.abc import Sequence

from netbrew.net.caffe_translator._translation import ANY, SOME, Translation, translates
from netbrew.ops import OperatorError


@translates("Input", "Data", "HDF5Data", "ImageData", "MemoryData", "VideoData", "WindowData", bottoms=(0, 0), tops=ANY)
def _source(t: Translation) -> None:
    """A data layer adds no operator: its tops become the net's inputs."""


@translates("Silence", bottoms=SOME, tops=(0, 0))
def _silence(t: Translation) -> None:
    """Silence adds no operator: it only keeps its bottoms from being outputs."""


@translates("Split", tops=SOME)
def _split(t: Translation) -> None:
    for top in t.tops:
        t.add("Copy", t.bottom, out=top)


@translates("Concat", bottoms=SOME)
def _concat(t: Translation) -> None:
    param = t.layer.concat_param
    axis = param.concat_dim if param.HasField("concat_dim") else param.axis
    t.with_extra("Concat", *t.bottoms, out=t.top, axis=t.axis(axis))


@translates("Slice", tops=SOME)
def _slice(t: Translation) -> None:
    param = t.layer.slice_param
    axis, points = t.axis(param.slice_dim if param.HasField("slice_dim") else param.axis), list(param.slice_point)
    if not points:
        t.add("Split", t.bottom, out=t.tops, axis=axis)
        return
    if len(points) != len(t.tops) - 1 or points != sorted(set(points) - {0}):
        raise OperatorError(f"needs a rising slice_point between each two of its {len(t.tops)} tops, and has {points}")
    for top, start, end in zip(t.tops, [0, *points], [*points, -1], strict=True):
        t.add("Slice", t.bottom, out=top, starts=[0] * axis + [start], ends=[-1] * axis + [end])


@translates("Tile")
def _tile(t: Translation) -> None:
    t.add("Tile", t.bottom, out=t.top, tiles=t.layer.tile_param.tiles, axis=t.axis(t.layer.tile_param.axis))


@translates("Crop", bottoms=(2, 2))
def _crop(t: Translation) -> None:
    axis, offsets = t.axis(t.layer.crop_param.axis), list(t.layer.crop_param.offset) or [0]
    if len(offsets) == 1:
        offsets *= t.required_rank(t.bottom) - axis
    elif t.rank(t.bottom) not in (None, axis + len(offsets)):
        raise OperatorError(f"needs one offset, or one for each axis from {axis} on, and has {offsets}")
    t.finish(cropped(t, t.bottom, t.bottoms[1], axis, offsets))


def cropped(t: Translation, x: str, like: str, first_axis: int, offsets: Sequence[int]) -> str:
    """`x` with the sizes of `like` on its last axes, which are cut one at a time, as Caffe2's Slice demands."""
    shape, axes = t.add("Shape", like), range(first_axis + len(offsets))
    for axis, offset in enumerate(offsets, first_axis):
        size = t.add("Mul", shape, t.integers([int(each == axis) for each in axes]))
        ends = t.add("Add", size, t.integers([offset if each == axis else -1 for each in axes]))
        x = t.add("Slice", x, t.integers([offset if each == axis else 0 for each in axes]), ends)
    return x


@translates("Reshape")
def _reshape(t: Translation) -> None:
    param = t.layer.reshape_param
    start = param.axis if param.axis >= 0 else t.required_rank(t.bottom) + 1 + param.axis
    if start < 0 or param.num_axes < -1:
        raise OperatorError(f"axis: {param.axis} and num_axes: {param.num_axes} are out of range")
    _replace_axes(t, start, None if param.num_axes == -1 else start + param.num_axes, list(param.shape.dim))


@translates("Flatten")
def _flatten(t: Translation) -> None:
    param = t.layer.flatten_param
    start, end = t.axis(param.axis), None if param.end_axis == -1 else t.axis(param.end_axis) + 1
    if end is None and start < 2:
        t.add("Flatten" if start else "FlattenToVec", t.bottom, out=t.top)
    else:
        _replace_axes(t, start, end, [-1])


def _replace_axes(t: Translation, start: int, end: int | None, sizes: list[int]) -> None:
    """Reshape a run of axes. As in Caffe, a size of 0 keeps what is there."""
    head = [0] * start + sizes
    if end is None or end == t.rank(t.bottom):
        t.with_extra("Reshape", t.bottom, out=t.top, shape=head)
    else:
        tail = t.add("Slice", t.add("Shape", t.bottom), starts=[end], ends=[-1])
        t.with_extra("Reshape", t.bottom, t.with_extra("Concat", t.integers(head), tail, axis=0), out=t.top)
