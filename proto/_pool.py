"""The schema's message classes, in a descriptor pool of their own.

Protobuf's default pool takes each full name once, so `caffe2.NetDef` there would clash with any other package that has
Caffe2's schema. The modules that protoc writes always use that pool, so the classes are made here from its descriptors.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message

_DESCRIPTORS = Path(__file__).parent / "_schema" / "descriptors.binpb"


def members_of(module: str) -> dict[str, Any]:
    """What protoc's module of this name would hold: the descriptor, the messages, the enums and their values."""
    file = _pool.FindFileByName(module.removesuffix("_pb2").replace(".", "/") + ".proto")
    members: dict[str, Any] = {"DESCRIPTOR": file}
    for name, enum in file.enum_types_by_name.items():
        members[name] = EnumTypeWrapper(enum)
        members.update((value.name, value.number) for value in enum.values)
    for name, message in file.message_types_by_name.items():
        members[name] = _message_class(message, module, name)
    return members


def own_message(value: Any) -> Any:
    """A copy in netbrew's class of another package's NetDef, OperatorDef or the like. All else is returned as it is."""
    if not _is_foreign(value):
        return value
    return _classes[value.DESCRIPTOR.full_name].FromString(value.SerializePartialToString())


def require_own(value: Any, role: str) -> None:
    """Refuse another package's message, where a copy wouldn't do because it may be edited in place."""
    if _is_foreign(value):
        raise TypeError(
            f"{role} is another package's {value.DESCRIPTOR.name}, from {type(value).__module__}."
            " Convert it with netbrew.proto.own_message."
        )


def _is_foreign(value: object) -> bool:
    """Whether it is one of the schema's messages, but of another package's class."""
    if not isinstance(value, Message):
        return False
    return not isinstance(value, _classes.get(value.DESCRIPTOR.full_name, Message))


def _message_class(descriptor: Descriptor, module: str, qualified_name: str) -> type[Message]:
    cls: Any = message_factory.GetMessageClass(descriptor)
    cls.__module__, cls.__qualname__, cls.__reduce__ = module, qualified_name, _reduce
    for name, nested in descriptor.nested_types_by_name.items():
        setattr(cls, name, _message_class(nested, module, f"{qualified_name}.{name}"))
    _classes[descriptor.full_name] = cls
    return _classes[descriptor.full_name]


def _reduce(message: Message) -> tuple[type[Message], tuple[()], object]:
    """Pickle a message by its class. Protobuf would look for a nested one in the default pool."""
    return type(message), (), message.__getstate__()


def _read_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS.read_bytes()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


_pool = _read_pool()
_classes: dict[str, type[Message]] = {}  # by their full names
