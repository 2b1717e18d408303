"""ImageInput: a batch of images from a database, ready for a net."""

from __future__ import annotations

import contextlib
import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netbrew.ops._library.elementwise.cast import named_dtype
from netbrew.ops._library.image._colors import Colors
from netbrew.ops._library.image._cropping import Bounding, Cropping, within
from netbrew.ops._library.image._decoding import UndecodableImage, decode, pillow, with_channels
from netbrew.ops._library.image._prefetching import Job, Prefetcher
from netbrew.ops._library.image._records import RecordFormat
from netbrew.ops._library.storage.database import Database, DBReader
from netbrew.ops._library.storage.datasets import as_reader
from netbrew.ops._schema import Invocation
from netbrew.ops.kit import (
    Array,
    DataError,
    OperatorError,
    Refused,
    Spec,
    ValuesNeeded,
    no_gradient,
    operator,
    require_fit,
)
from netbrew.proto.caffe2_pb2 import OperatorDef

_MOST_THREADS = 1024


@dataclass(frozen=True)
class Batching:
    """How many images a run gives, in which form, and how many threads prepare them."""

    batch_size: int
    decode_threads: int = 4
    max_decode_error_ratio: float = 0.0
    use_gpu_transform: bool = False
    output_type: int | str = "float"

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise OperatorError(f"batch_size must be positive, not {self.batch_size}")
        if not 0 < self.decode_threads <= _MOST_THREADS:
            raise OperatorError(f"decode_threads must be from 1 to {_MOST_THREADS}, not {self.decode_threads}")
        if not self.max_decode_error_ratio >= 0:
            raise OperatorError(f"max_decode_error_ratio must be at least 0, not {self.max_decode_error_ratio}")
        if named_dtype(self.output_type, "output_type") not in (np.float32, np.float16):
            raise OperatorError(f"output_type must be FLOAT or FLOAT16, not {self.output_type!r}")

    def images(self, side: int, channels: int) -> Spec:
        shape = (channels, side, side) if self.use_gpu_transform else (side, side, channels)
        return Spec((self.batch_size, *shape), named_dtype(self.output_type))


class _Example(NamedTuple):
    outputs: list[Array]  # a row of each
    flaw: DataError | None  # with an undecodable image there are outputs all the same


@dataclass(frozen=True)
class _Preprocessing:
    """The preprocessing that turns a record into its row of each output. The threads share one."""

    records: RecordFormat
    bounding: Bounding
    cropping: Cropping
    colors: Colors
    batching: Batching
    is_test: bool
    num_outputs: int

    def prepare(self, job: Job) -> _Example:
        try:
            image, outputs, box = self.records.read(job.record[1], self.num_outputs)
        except DataError as error:
            return _Example([], error)
        flaw, color = None, self.colors.color
        try:
            pixels = decode(image, color) if isinstance(image, bytes) else with_channels(image, color)
        except UndecodableImage as error:
            pixels, flaw = np.zeros((1, 1, self.colors.channels), np.uint8), error
        rng = np.random.default_rng(job.seed)
        square = self.cropping.apply(within(pixels, box or self.bounding.box), self.is_test, rng)
        square = self.colors.apply(square, self.is_test, rng)
        if self.batching.use_gpu_transform:
            square = square.transpose(2, 0, 1)
        return _Example([square.astype(named_dtype(self.batching.output_type), order="C", copy=False), *outputs], flaw)


_SIZES = {"batch_size": 2, "crop": 4, "scale": 4}


@operator(
    outputs="data label *additional",
    types={},
    pure=False,
    gradient=no_gradient,
    samples=[
        Refused((2,), outputs=2, says="CreateDB", **_SIZES),
        Refused(outputs=2, says="needs a reader", **_SIZES),
        Refused((2,), outputs=2, minsize=4, says="either scale", **_SIZES),
        Refused((2,), outputs=2, label_type=1, says="num_labels", **_SIZES),
        Refused((2,), outputs=3, use_caffe_datum=1, says="two outputs", **_SIZES),
    ],
)
def ImageInput(
    reader: Spec | None = None,
    *,
    batching: Batching,
    records: RecordFormat,
    bounding: Bounding,
    cropping: Cropping,
    colors: Colors,
    is_test: bool = False,
    db: str = "",
    db_type: str = "leveldb",
    num_outputs: int,
) -> list[Spec]:
    """The reader's next `batch_size` images, decoded, scaled, cropped and normalised, and their labels.

    `data` is NHWC with the channels in BGR order, or NCHW with `use_gpu_transform`. Without a reader it opens `db`.
    [Images](images.md) describes the records and the arguments.
    """
    records.additional_sizes(num_outputs)
    if not records.use_caffe_datum:
        raise ValuesNeeded("the labels' type is in the database")
    return [batching.images(cropping.crop, colors.channels), Spec((batching.batch_size,), np.int32)]


@ImageInput.on_host
def _(
    reader: object,
    batching: Batching,
    records: RecordFormat,
    bounding: Bounding,
    cropping: Cropping,
    colors: Colors,
    is_test: bool,
    db: str,
    db_type: str,
    op: OperatorDef,
    invocation: Invocation,
) -> list[Array]:
    records.additional_sizes(len(op.output))
    require_fit(3 * batching.images(cropping.crop, colors.channels).nbytes, "a batch of images, with the next")
    state = {} if invocation.state is None else invocation.state
    source = as_reader(reader, op.input[0]) if op.input else state.get("reader") or _open(db, db_type)
    state["reader"] = None if op.input else source

    prefetcher: Prefetcher[_Example] | None = state.get("prefetcher")
    if prefetcher is None or not prefetcher.is_usable:
        _load_pillow()
        preprocessing = _Preprocessing(records, bounding, cropping, colors, batching, is_test, len(op.output))
        state["prefetcher"] = prefetcher = Prefetcher(preprocessing.prepare, batching.decode_threads)
    again = invocation.state is not None
    try:
        batch = prefetcher.batch(source, batching.batch_size, invocation.seed, invocation.rng_counter, again)
    except BaseException:  # such as Ctrl-C, which may have left the pool in any state
        again = False
        raise
    finally:
        if not again:
            prefetcher.close()
    _report_flaws(batch, source.database.name, batching.max_decode_error_ratio)
    return _stacked(batch, source.database.name, op)


def _open(db: str, db_type: str) -> DBReader:
    if not db:
        raise OperatorError("needs a reader as its input, or the argument db", "Make a reader with CreateDB.")
    return DBReader(Database(db_type, db))


def _load_pillow() -> None:
    """Import Pillow, if it is there, before a thread does: a fork could cut that import short."""
    with contextlib.suppress(OperatorError):
        pillow()


def _report_flaws(batch: list[tuple[str, _Example]], source: str, tolerated: float) -> None:
    flaws = [(key, example.flaw) for key, example in batch if example.flaw]
    are_too_many = np.float32(len(flaws) / len(batch)) > tolerated  # arguments are float32
    for key, flaw in flaws:
        cause = f'{source}: record "{key}": {flaw.cause}'
        if not isinstance(flaw, UndecodableImage):
            raise DataError(cause, flaw.hint)
        if are_too_many:
            share = f"{len(flaws)} of this batch's {len(batch)} images are bad."
            raise DataError(cause, f"{share} Up to the share max_decode_error_ratio, such images are taken as black.")
        logging.getLogger("netbrew").warning("%s. ImageInput takes it as black.", cause)


def _stacked(batch: list[tuple[str, _Example]], source: str, op: OperatorDef) -> list[Array]:
    first_key, first = batch[0]
    for key, example in batch:
        for name, row, first_row in zip(op.output, example.outputs, first.outputs, strict=True):
            if row.dtype != first_row.dtype:
                cause = f'"{name}" is {first_row.dtype} in record "{first_key}", but {row.dtype} in record "{key}"'
                raise DataError(f"{source}: {cause}")
    return [np.stack(rows) for rows in zip(*(example.outputs for _, example in batch), strict=True)]
