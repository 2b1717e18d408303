"""What makes a function a layer: a place in the registry, and default arguments from the scopes around it."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from netbrew.ops._schema import did_you_mean

Layer: TypeAlias = Callable[..., Any]
Result = TypeVar("Result")

_layers: dict[str, Layer] = {}
_replaceable: set[str] = set()


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.by_layer: dict[str, dict[str, Any]] = {}


_defaults = _Defaults()


@contextmanager
def arg_scope(single_helper_or_list: Layer | Iterable[Layer], **kwargs: Any) -> Iterator[None]:
    """Give these layers default arguments, in this thread. An inner scope overrides an outer, and a call both."""
    layers = list(single_helper_or_list) if isinstance(single_helper_or_list, Iterable) else [single_helper_or_list]
    if not all(map(callable, layers)):
        raise TypeError(f"arg_scope takes a layer such as brew.conv, or a list of them, not {single_helper_or_list!r}")
    outer = _defaults.by_layer
    _defaults.by_layer = outer | {each.__name__: outer.get(each.__name__, {}) | kwargs for each in layers}
    try:
        yield
    finally:
        _defaults.by_layer = outer


def Register(helper: Callable[..., Result]) -> Callable[..., Result]:
    """Make `helper(model, ...)` a layer: `brew` gains its name, and it follows `arg_scope`. Works as a decorator."""
    name = helper.__name__
    if name in _layers and name not in _replaceable:
        raise AttributeError(f"brew.{name} exists already: give the function another name")
    _replaceable.discard(name)
    parameters = inspect.signature(helper).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    positional = [key for key, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]

    @functools.wraps(helper)
    def layer(*args: Any, **kwargs: Any) -> Result:
        of_model = getattr(args[0] if args else kwargs.get("model"), "arg_scope", {})
        defaults = {key: value for key, value in of_model.items() if takes_any or key in parameters}
        defaults |= _defaults.by_layer.get(name, {})
        for key in positional[: len(args)]:
            defaults.pop(key, None)
        return helper(*args, **defaults | kwargs)

    _layers[name] = layer
    return layer


def replaceable(helper: Callable[..., Result]) -> Callable[..., Result]:
    """Register a layer that Caffe2 lacks. A script may have its own of that name, which then takes its place."""
    layer = Register(helper)
    _replaceable.add(helper.__name__)
    return layer


def has_helper(helper_or_helper_name: Layer | str) -> bool:
    """Whether `brew` has a layer of this name, or of this function's name."""
    return getattr(helper_or_helper_name, "__name__", helper_or_helper_name) in _layers


def find_layer(name: str) -> Layer:
    if name not in _layers:
        raise AttributeError(f'brew has no layer "{name}". {did_you_mean(name, _layers)}'.rstrip())
    return _layers[name]
