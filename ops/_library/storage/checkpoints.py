"""Saving blobs to a database, and loading them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netbrew.ops._library.storage import objects, weight_files
from netbrew.ops._library.storage.database import SAFETENSORS, Database, Record, Workspace, path_within, require_path
from netbrew.ops._library.storage.datasets import as_reader
from netbrew.ops.kit import (
    INDICES,
    Array,
    BlobError,
    OperatorError,
    Refused,
    Spec,
    ValuesNeeded,
    did_you_mean,
    no_gradient,
    operator,
)
from netbrew.proto import SafetensorsFile, blobs
from netbrew.proto.caffe2_pb2 import BlobSerializationOptions, OperatorDef, SerializationOptions

_NUMBER_FIELD = re.compile(r"%%|%(0?\d{0,2})l{0,2}[diu]")


def _after(prefix: str, name: str) -> str:
    """What follows the first `prefix` in the name, wherever that is."""
    return name.partition(prefix)[2] if prefix and prefix in name else name


def _require_distinct(names: Sequence[str], problem: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise OperatorError(f'"{name}" {problem}')


@dataclass(frozen=True)
class Saving:
    db: str
    db_type: str
    absolute_path: bool = False
    strip_prefix: str = ""
    blob_name_overrides: tuple[str, ...] = ()
    chunk_size: int = 0
    options: bytes = b""

    def write(self, workspace: Workspace, path: str, names: Sequence[str], values: Sequence[object]) -> None:
        database = Database.within(workspace, self.db_type, path, self.absolute_path)
        database.write_checkpoint(self._records(self._saved_names(names), values))

    def _saved_names(self, names: Sequence[str]) -> Sequence[str]:
        overrides = self.blob_name_overrides
        if overrides and (self.strip_prefix or len(overrides) != len(names)):
            raise OperatorError(
                f"blob_name_overrides needs one name for each of {len(names)} inputs, and no strip_prefix"
            )
        saved = overrides or [_after(self.strip_prefix, name) for name in names]
        _require_distinct(saved, "would be saved twice")
        return saved

    def _records(self, names: Sequence[str], values: Sequence[object]) -> Iterator[Record]:
        rules = [*SerializationOptions.FromString(self.options).options, BlobSerializationOptions()]
        for name, value in zip(names, values, strict=True):
            rule = next(rule for rule in rules if not rule.blob_name_regex or re.fullmatch(rule.blob_name_regex, name))
            saved, bfloat16 = objects.to_saved(name, value), rule.float_format == rule.FLOAT_BFLOAT16
            yield from blobs.blob_to_records(name, saved, rule.chunk_size or self.chunk_size, bfloat16=bfloat16)


@operator(
    outputs="",
    types={},
    pure=False,
    host=lambda X, Xs, saving, op, workspace: saving.write(workspace, saving.db, op.input, [X, *Xs]),
    gradient=no_gradient,
    samples=[
        Refused((2,), outputs=0, db="saved", db_type="leveldb", says='not "leveldb"'),
        Refused((2,), (2,), outputs=0, db="saved", db_type="minidb", blob_name_overrides=["a", "a"], says="twice"),
    ],
)
def Save(X: Spec, *Xs: Spec, saving: Saving) -> None:
    """Replaces the database `db`, all at once, by one that holds the inputs. `db_type` is "minidb" or "lmdb".

    A relative path starts at the workspace's root folder, unless `absolute_path`. Blobs are saved under the
    `blob_name_overrides`, or under what follows `strip_prefix` in their names. Tensors are cut into records of
    `chunk_size` elements. `options` is a SerializationOptions, which can set that and bfloat16 for each blob.
    """


@operator(
    outputs="",
    types={"iteration": INDICES},
    pure=False,
    gradient=no_gradient,
    samples=[
        Refused(np.array([4]), outputs=0, db="saved_%s", db_type="minidb", says="such as %05d"),
        Refused(np.array([4]), outputs=0, db="saved_%d", db_type="minidb", every=0, says="at least 1"),
    ],
)
def Checkpoint(iteration: Spec, *Xs: Spec, saving: Saving, every: int = 1) -> None:
    """Save, for all its inputs, whenever `iteration` is a multiple of `every`. That number fills a %d in `db`."""
    iteration.require_size(1)


@Checkpoint.on_host
def _(iteration: Array, Xs: list[object], saving: Saving, every: int, op: OperatorDef, workspace: Workspace) -> None:
    Spec(iteration.shape, label=f'iteration "{op.input[0]}"').require_size(1)
    if every < 1:
        raise OperatorError(f"every must be at least 1, not {every}")
    if "%" in _NUMBER_FIELD.sub("", saving.db):
        raise OperatorError(f'db="{saving.db}" may have only integer fields, such as %05d')
    if (number := iteration.item()) % every == 0:
        path = _NUMBER_FIELD.sub(lambda field: "%" if field[1] is None else f"{number:{field[1]}d}", saving.db)
        saving.write(workspace, path, op.input, [iteration, *Xs])


@dataclass(frozen=True)
class Loading:
    db: str = ""
    dbs: tuple[str, ...] = ()
    db_type: str = ""
    absolute_path: bool = False
    strip_prefix: str = ""
    add_prefix: str = ""
    source_blob_names: tuple[str, ...] = ()
    load_all: bool = False
    allow_incomplete: bool = False

    def sources(self, outputs: Sequence[str]) -> Sequence[str]:
        """The name under which each output is looked up."""
        given = self.source_blob_names
        if given and (self.strip_prefix or self.load_all or len(given) != len(outputs)):
            cause = f"source_blob_names needs one name for each of {len(outputs)} outputs"
            raise OperatorError(f"{cause}, and no strip_prefix or load_all")
        return given or outputs

    def places(self, workspace: Workspace) -> Sequence[Database | SafetensorsFile]:
        """The databases or files that the arguments name."""
        paths = [path_within(workspace, name, self.absolute_path) for name in self.dbs or [self.db]]
        if self.db_type.lower() == SAFETENSORS:
            return [weight_files.open_tensors(require_path(path)) for path in paths]
        return [Database(self.db_type, path) for path in paths]

    def read(self, places: Sequence[Database | SafetensorsFile], wanted: Sequence[str]) -> dict[str, object]:
        """The wanted blobs, under their names with the prefixes changed."""
        needed = set(wanted)
        offered: set[str] = set()

        def renamed(name: str) -> str:
            return self.add_prefix + _after(self.strip_prefix, name)

        def is_wanted(name: str) -> bool:
            offered.add(renamed(name))
            return self.load_all or renamed(name) in needed

        found = [(renamed(name), value) for each in places for name, value in _blobs_in(each, is_wanted).items()]
        place = " and ".join(each.name for each in places)
        _require_distinct([name for name, _ in found], f"is in {place} more than once")
        if (missing := [name for name in wanted if name not in offered]) and not self.allow_incomplete:
            others = f", nor {len(missing) - 1} more of the outputs" * (len(missing) > 1)
            hint = did_you_mean(missing[0], offered) or "Pass allow_incomplete=1 to load what is there."
            raise BlobError(f'there is no blob "{missing[0]}" in {place}{others}', hint)
        return {name: objects.from_saved(value) for name, value in found}


def _blobs_in(place: Database | SafetensorsFile, is_wanted: Callable[[str], bool]) -> Mapping[str, object]:
    if isinstance(place, SafetensorsFile):
        return {name: place[name].read() for name in place if is_wanted(name)}
    return blobs.records_to_blobs(_records_of(place), place.name, is_wanted)


def _records_of(database: Database) -> Iterator[Record]:
    record = None
    for record in database.read():
        yield record
    if record is None:  # Save never writes such a one, but a cut can leave it.
        raise BlobError(f"{database.name} is empty")


@operator(
    outputs="*Ys",
    types={},
    pure=False,
    gradient=no_gradient,
    ignores="keep_device",
    samples=[
        Refused(db="saved", db_type="minidb", source_blob_names=["a", "b"], says="one name for each"),
        Refused((2,), says="CreateDB"),
    ],
)
def Load(*readers: Spec, loading: Loading, op: OperatorDef) -> list[Spec]:
    """Reads the outputs, or with `load_all` every blob, from `db`, from the list `dbs`, or from the readers' databases.

    A saved name loses all up to the end of `strip_prefix`, and gains `add_prefix`. Outputs are looked up under their
    own names or the `source_blob_names`. A missing one is an error, or with `allow_incomplete` stays as it is. After an
    error no blob has changed. Paths are taken as in Save.

    Besides Save's types, `db_type` may be "safetensors", which Caffe2 lacks. That file is mapped, and never changed.
    """
    if tensor := weight_files.loaded_weight(op):
        return [Spec(tensor.shape, tensor.dtype)]
    raise ValuesNeeded("the shapes are in the database")


@Load.on_host
def _(readers: list[object], loading: Loading, op: OperatorDef, workspace: Workspace) -> list[object]:
    if tensor := weight_files.loaded_weight(op):  # a pair has one for each weight, so none may search the whole file
        return [tensor.read()]
    sources = loading.sources(op.output)
    databases = [as_reader(reader, name).database for reader, name in zip(readers, op.input, strict=True)]
    loaded = loading.read(databases or loading.places(workspace), sources)
    named = set(sources)
    for name in [name for name in loaded if name not in named]:
        workspace.create_blob(name).set(loaded.pop(name))
    return [
        loaded[source] if source in loaded else present_value(workspace, output)
        for source, output in zip(sources, op.output, strict=True)
    ]


def present_value(workspace: Workspace, name: str) -> object:
    try:
        return workspace.fetch_blob(name)
    except BlobError:
        return None
