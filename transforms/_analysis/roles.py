"""The one analysis of what each blob that a net reads first is: an input, a parameter, state or a constant."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, cast, get_args

from netbrew import ops
from netbrew.ops._schema import did_you_mean
from netbrew.proto import declarations
from netbrew.transforms._analysis.placeholders import (
    STORED,
    filled_shape,
    fills_mask,
    fills_nothing,
    fills_zeros,
    roles_in_file,
)
from netbrew.transforms._analysis.uses import Uses
from netbrew.transforms._graph import Model, NetLike, Role, as_model, names_of, nested_names, proto_of

_OF_SLOTS: dict[str, Role] = {"weight": "parameter", "bias": "parameter", "state": "state", "constant": "constant"}


class Roles(Mapping[str, Role]):
    """The role of each blob that the net reads before it writes it, or lists as an external input.

    Declarations decide, in this order: the caller's, a model's records, the roles in the net's file, and the
    operators' own weight inputs. `inputs` names all the blobs that are fed, so the rest of the init net isn't.
    Without that, a blob that nothing declares counts as an input even if the init net fills it.
    """

    def __init__(
        self,
        net: NetLike,
        init_net: NetLike | None = None,
        inputs: Iterable[Any] | None = None,
        declared: Mapping[str, str] | None = None,
    ) -> None:
        net_def, model = proto_of(net), as_model(net)
        init = proto_of(init_net, "init_net") if init_net is not None else model.InitProto() if model else None
        self.uses = uses = Uses(net_def)
        self._fills = {name: op_def for op_def in (init.op if init else ()) for name in op_def.output}
        self._net_def = net_def
        filled = (name for name in uses.per_channel if name in self._fills)
        vectors = (name for name in filled if len(filled_shape(self._fills[name])) == 1)
        likely = {name: uses.per_channel[name] for name in vectors} | uses.slots
        self.slots = {name: slot for name, slot in likely.items() if not self._is_mask(name)}
        """What the operators that read a blob take it for, such as a "weight" or a "bias"."""
        self._declared = {**roles_in_file(net_def, init), **(model_roles(model) if model else {}), **(declared or {})}

        named = [] if inputs is None else names_of(inputs)
        # To name only weights, as for their shapes, says nothing of the inputs.
        self._are_inputs_named = inputs is not None and (not named or not all(map(self._is_weight, named)))
        self._declared |= dict.fromkeys(named, "input")
        self._has_placeholders = all(name in self._fills or self._is_weight(name) for name in uses.read)
        # By Caffe2's custom the inputs are listed first, so what comes before the first weight may be one.
        leading = list(itertools.takewhile(lambda name: not self._is_weight(name), net_def.external_input))
        self._leading = set(leading if len(leading) < len(net_def.external_input) else ())

        self.assumed: set[str] = set()
        """The blobs in doubt, which have the safe role: an input, or a constant if the inputs are all known."""
        self._roles: dict[str, Role] = {}
        for name in dict.fromkeys([*net_def.external_input, *uses.read]):
            self._roles[name], is_sure = self._decide(name)
            self.assumed.update(() if is_sure else [name])

    def __getitem__(self, name: str) -> Role:
        return self._roles[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._roles)

    def __len__(self) -> int:
        return len(self._roles)

    def __repr__(self) -> str:
        return f"Roles({self._roles})"

    @property
    def inputs(self) -> list[str]:
        """The inputs that a run needs: all but those in doubt that the init net gives a value."""
        needed = (name for name, role in self._roles.items() if role == "input" and name in self.uses.read)
        return [name for name in needed if not self.is_doubtful(name)]

    def is_doubtful(self, name: str) -> bool:
        """Whether the init net fills the blob, and nothing says if that is a weight or an example of an input."""
        return name in self.assumed and name in self._fills and self._roles[name] == "input"

    def question(self, name: str, keyword: str = "inputs") -> str:
        """How to ask for a blob in doubt. `keyword` is where the caller names the inputs."""
        way_out = f"name it in {keyword}" if self._are_inputs_named else f"name all the inputs in {keyword}"
        return f'nothing says whether "{name}" is an input or a weight; {way_out}, or call {how_to_declare([name])}'

    def to_record(self, names: Iterable[str]) -> dict[str, str]:
        """What a saved net should say of these blobs, which is no more than is known."""
        known = (name for name in names if name not in self.assumed or self._roles[name] != "input")
        return {name: STORED if name in self.assumed else self._roles[name] for name in known}

    def rename(self, old: str, new: str) -> None:
        """Follow an edit of the net."""
        tables: list[dict[str, Any]] = [self._roles, self._fills, self.slots, self.uses.read]
        for table in tables:
            entries = [(new if name == old else name, entry) for name, entry in table.items()]
            table.clear()
            table.update(entries)
        if old in self.assumed:
            self.assumed ^= {old, new}

    @functools.cached_property
    def _from_inputs(self) -> set[str]:
        """The blobs that depend on one which the init net lacks. State does, and an input that is edited needn't."""
        found = {name for name in self.uses.read if name not in self._fills}
        for op_def in self._net_def.op:
            reads, writes = nested_names(op_def)
            found.update(() if found.isdisjoint([*op_def.input, *reads]) else [*op_def.output, *writes])
        return found

    def _is_mask(self, name: str) -> bool:
        """Whether a product's operand, or what is added to a product, is a mask and not a weight."""
        is_open = self.uses.slots.get(name, "operand") == "operand"
        return is_open and name in self._fills and fills_mask(self._fills[name])

    def _is_weight(self, name: str) -> bool:
        if name in self._declared:
            return self._declared[name] != "input"
        return self.slots.get(name) in _OF_SLOTS and name not in self.uses.layer_data

    def _decide(self, name: str) -> tuple[Role, bool]:
        """The role, and whether it is sure."""
        uses, declared, fill = self.uses, self._declared.get(name), self._fills.get(name)
        if declared in get_args(Role):
            return cast(Role, declared), True
        if declared is None and fill and fills_nothing(fill) and name not in uses.written:
            return "input", True
        if declared is None and fill is None and self._fills and name not in uses.written:
            return "input", name in uses.layer_data  # even in a weight's place, as in a product of two inputs
        if self._is_weight(name) and self.slots.get(name) in _OF_SLOTS:
            return _OF_SLOTS[self.slots[name]], True
        if name in uses.updated and name in uses.read:
            return "state" if name in uses.for_updates else "parameter", True
        if fill and _makes_object(fill.type):
            return "state", True
        if declared is None and not self._is_stored(name):
            is_evident = name in uses.layer_data or (fill is not None and fills_zeros(fill))
            return "input", is_evident and name not in uses.written and (fill is None or self._has_placeholders)
        if name in uses.written:
            return "state", True
        return ("parameter", True) if name in self.slots else ("constant", False)

    def _is_stored(self, name: str) -> bool:
        """Whether what the init net gives the blob is its value, and no placeholder or example."""
        uses, fill = self.uses, self._fills.get(name)
        if fill is None or name in uses.for_updates:
            return fill is not None
        if name in uses.written:
            return self._are_inputs_named or (not self._has_placeholders and name in self._from_inputs)
        is_listed_first = name in self._leading and name not in self.slots
        may_be_input = name in uses.layer_data or fills_zeros(fill) or is_listed_first
        return self._are_inputs_named and not may_be_input


def model_roles(model: Model) -> dict[str, str]:
    """What a model's records declare. A frozen parameter is listed with the computed ones, but is a parameter still."""
    computed = {name: "parameter" if name in model._frozen else "state" for name in map(str, model._computed_params)}
    return computed | dict.fromkeys(map(str, model.params), "parameter")


def declare_roles(
    net: NetLike,
    *,
    inputs: Iterable[Any] = (),
    parameters: Iterable[Any] = (),
    state: Iterable[Any] = (),
    constants: Iterable[Any] = (),
) -> None:
    """Say what these blobs of a NetDef, a Net or a model are. It is written into the net, and is saved with it."""
    net_def, new = proto_of(net), dict[str, str]()
    known = Roles(net_def)
    for role, blobs in zip(get_args(Role), (inputs, parameters, state, constants), strict=True):
        for name in names_of(blobs):
            if name not in known:
                cause = f'net "{net_def.name}" doesn\'t read "{name}" before writing it, so that has no role'
                raise ops.BlobError(cause, did_you_mean(name, known))
            if new.setdefault(name, role) != role:
                raise ops.BlobError(f'"{name}" can\'t have the two roles {new[name]} and {role}')
    declarations.record_roles(net_def, new)


def how_to_declare(names: Collection[str], keyword: str = "constants") -> str:
    """The call that an error about blobs in doubt offers."""
    listed = ", ".join(f'"{name}"' for name in list(names)[:3]) + ", ..." * (len(names) > 3)
    return f"netbrew.transforms.declare_roles(net, {keyword}=[{listed}])"


def _makes_object(type: str) -> bool:
    """Whether it makes a reader, a queue, a counter or a mutex, none of which is fed."""
    return str(type).startswith("Create")
