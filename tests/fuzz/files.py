"""Damaged net files and databases: their bytes, the words of their text, and the fields of their messages."""

import functools
import re
import struct

import numpy as np
from fuzz import mutations, seeds
from fuzz.checks import attempt, require_harmless
from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor

from netbrew.net import core
from netbrew.net.workspace import Workspace
from netbrew.ops._library.storage import objects
from netbrew.ops._library.storage.database import Database, DBReader
from netbrew.proto import blobs, numpy_to_tensor, parse_net, quantize, quantized_type
from netbrew.proto.caffe2_pb2 import BlobProto, NetDef, TensorProtos
from netbrew.proto.minidb import write_minidb
from netbrew.transforms._graph import fill_operators
from netbrew.transforms.shapes import infer_shapes

_INTS = mutations.TAME_INTS + mutations.WILD_INTS
_FLOATS = mutations.TAME_FLOATS + mutations.WILD_FLOATS
_BYTES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\1", b"\0" * 4]
_WORDS = [b"{", b"}", b"[", b"]", b'"', b":", b"#", b"\\", b'"\\377"', b'"\\ud800"', b'""', b"0x", b"1e999", b"9" * 30]
_WORDS += [b"op {", b"arg { n {", b"[a.b]", b"true", *(str(value).encode() for value in _INTS + _FLOATS)]
_MOST_ELEMENTS = 40  # of a seed's inputs, so that most damage falls on its structure


def damage_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other, choice = rng.randint(0, len(data)), rng.randint(0, len(data)), rng.randrange(10)
        if choice < 4:
            data[at : at + 1] = [byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]]
        elif choice < 8:
            new = rng.choice([rng.choice(_BYTES), rng.randbytes(1), data[other : other + rng.randint(1, 12)]])
            data[at : at + len(new)] = new
        else:
            data[at : at + rng.choice([0, 1, 5, len(data)])] = data[other : other + rng.choice([0, 0, 1, 30])]
    return bytes(data)


def damage_text(text, rng):
    words = re.findall(rb"\s*\S+", text)
    for _ in range(rng.choice([1, 1, 2])):
        at = rng.randrange(len(words))
        words[at] = rng.choice([b"", words[at] * 2, rng.choice(words), b" " + rng.choice(_WORDS)])
    return b"".join(words)


def damage_field(message, rng):
    """Set, add to or clear any field of the schema, at any depth."""
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.8 else message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    is_list = hasattr(value, "append")
    if rng.random() < 0.08:
        message.ClearField(field.name)
    elif field.message_type:
        damage_field(value if not is_list else rng.choice(value) if value else value.add(), rng)
    elif is_list:
        at = rng.randint(0, len(value))
        value[at : at + rng.randrange(2)] = [_value_for(field, rng)] * rng.choice([0, 1, 1, 1, 70])
    else:
        setattr(message, field.name, _value_for(field, rng))


def _value_for(field, rng):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    choices = {
        FieldDescriptor.CPPTYPE_STRING: ["", "x", "in0", "out0", "é\n", "Tensor", "DBReader", "Relu", "\0", "%s{0}"],
        FieldDescriptor.CPPTYPE_BOOL: [False, True],
        FieldDescriptor.CPPTYPE_INT64: _INTS,
        FieldDescriptor.CPPTYPE_INT32: [value for value in _INTS if -(2**31) <= value < 2**31],
        FieldDescriptor.CPPTYPE_FLOAT: _FLOATS,
        FieldDescriptor.CPPTYPE_DOUBLE: _FLOATS,
    }
    value = rng.choice(choices.get(field.cpp_type, [0, 1, 2**32 - 1]))
    return value.encode() if field.type == FieldDescriptor.TYPE_BYTES else value


@functools.cache
def _net_files(name):
    """Nets that fill their own inputs, each as bytes and as text."""
    files, cases = [], seeds.samples_of(name) if name else seeds.scripts()
    sizes = [sum(map(np.size, case.feeds.values())) for case in cases]
    for case, size in zip(cases, sizes, strict=True):
        can_fill = all(isinstance(x, np.ndarray) and x.dtype != np.float16 for x in case.feeds.values())
        if can_fill and (not name or size <= max(min(sizes), _MOST_ELEMENTS)):
            net = NetDef(
                name="file", op=[*(op for feed in case.feeds.items() for op in fill_operators(*feed)), *case.net.op]
            )
            files.append((net.SerializeToString(), text_format.MessageToString(net).encode()))
    return files


def net_file(rng, operators):
    """A file's name and its damaged contents."""
    data, text = rng.choice(_net_files(rng.choice(operators) if rng.randrange(8) else "") or _net_files(""))
    choice = rng.randrange(20)
    if choice < 2:
        return "net.pbtxt", (damage_text if choice else damage_bytes)(text, rng)
    if choice < 5:
        damage_field(net := NetDef.FromString(data), rng)
        return "net.pb", net.SerializePartialToString()
    return "net.pb", damage_bytes(data, rng)


def check_net_file(file, rng):
    name, data = file
    if (net := attempt(parse_net, data, name)) is None:
        return "refused by the parser"
    require_harmless(net)
    if rng.random() < 0.2:
        attempt(infer_shapes, net, {})
        attempt(core.Net, net)
    Workspace().run(net)
    return "ran"


@functools.cache
def _databases():
    """The records of checkpoints, which between them have every kind of blob, and those of a data set."""
    x = np.linspace(-1, 1, 6).reshape(2, 3)
    example = TensorProtos(protos=[numpy_to_tensor(x.astype(np.float32)), numpy_to_tensor(np.int32(7))])
    examples = [(f"{number}", example.SerializeToString()) for number in range(2)]
    write_minidb("examples", examples)
    values = [x.astype(dtype) for dtype in ("f4", "f8", "f2", "i4", "i8", "u1", "?", "i2")]
    values += [np.array([b"ale", b""], object), b"text", x[:0], quantize(x, quantized_type(0.1, 9))]
    values.append(objects.to_saved("reader", DBReader(Database("minidb", "examples"))))
    checkpoints = [list(blobs.blob_to_records("x", value, chunk_size=4)) for value in values]
    return [*checkpoints, list(blobs.blob_to_records("x", values[0], bfloat16=True)), examples, examples]


def database(rng, operators):
    """Whether it is a data set, and its damaged contents."""
    records = list(rng.choice(_databases()))
    is_data_set, at, choice = records[0][0] == "0", rng.randrange(len(records)), rng.randrange(8)
    key, value = records[at]
    if choice < 3:
        damage_field(message := (TensorProtos if is_data_set else BlobProto).FromString(value), rng)
        records[at] = key, message.SerializePartialToString()
    elif choice < 5:
        records[at] = key, damage_bytes(value, rng)
    elif choice == 5:
        records[at : at + rng.randrange(2)] = rng.choice([[], *_databases()])[: rng.randint(1, 2)]
    data = b"".join(struct.pack("<ii", len(key), len(value)) + key.encode() + value for key, value in records)
    return is_data_set, damage_bytes(data, rng) if choice > 5 else data


def check_database(file, rng):
    is_data_set, data = file
    with open("damaged", "wb") as stream:
        stream.write(data)
    Workspace().run(_reader(is_data_set))
    return "ran"


@functools.cache
def _reader(is_data_set):
    where = {"db": "damaged", "db_type": "minidb"}
    if is_data_set:
        batches = seeds.make("TensorProtosDBInput", "reader", "x label", batch_size=3)
        return NetDef(op=[seeds.make("CreateDB", "", "reader", **where), batches])
    return NetDef(op=[seeds.make("Load", "", "", load_all=1, **where)])
