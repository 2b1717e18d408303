"""Caffe's Datum message, in a descriptor pool of its own so that it can't clash with Caffe's."""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_FIELDS = [
    ("channels", 1, _Field.TYPE_INT32),
    ("height", 2, _Field.TYPE_INT32),
    ("width", 3, _Field.TYPE_INT32),
    ("data", 4, _Field.TYPE_BYTES),
    ("label", 5, _Field.TYPE_INT32),
    ("encoded", 7, _Field.TYPE_BOOL),
]


@functools.cache
def datum_type() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="datum.proto")
    message = file.message_type.add(name="Datum")
    for name, number, type in _FIELDS:
        message.field.add(name=name, number=number, type=type, label=_Field.LABEL_OPTIONAL)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Datum"))
