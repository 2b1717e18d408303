"""`cuda_gpu_id`, the name of `DeviceOption.device_id` in older scripts and text files."""

import re
from typing import Any

_FORMER, _CURRENT = "cuda_gpu_id", "device_id"

# Strings and comments are matched too, so that the name is only found outside them.
_STRING_COMMENT_OR_NAME = re.compile(rf""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|#.*|\b{_FORMER}\b""")


def update_text(text: str) -> str:
    """Rename the field in text format, keeping every line and column where it was."""
    if _FORMER not in text:
        return text
    padded = _CURRENT.ljust(len(_FORMER))
    return _STRING_COMMENT_OR_NAME.sub(lambda match: padded if match[0] == _FORMER else match[0], text)


def accept_former_names(device_option: Any) -> None:
    """Teach the DeviceOption class the former name. Protobuf has no aliases for fields."""
    initialize, assign = device_option.__init__, device_option.__setattr__
    has_field, clear_field = device_option.HasField, device_option.ClearField

    def current(name: str) -> str:
        return _CURRENT if name == _FORMER else name

    def __init__(self: Any, **fields: Any) -> None:
        if _FORMER in fields and _CURRENT in fields:
            raise ValueError(f"DeviceOption got both {_CURRENT} and its former name, {_FORMER}")
        initialize(self, **{current(name): value for name, value in fields.items()})

    device_option.__init__ = __init__
    # The native message type assigns to its fields alone, and never calls a property's setter.
    device_option.__setattr__ = lambda self, name, value: assign(self, current(name), value)
    device_option.HasField = lambda self, name: has_field(self, current(name))
    device_option.ClearField = lambda self, name: clear_field(self, current(name))
    setattr(device_option, _FORMER, property(lambda self: self.device_id))
