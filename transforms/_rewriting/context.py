"""What a transform works on: a NetDef, a Net or a model, with its init net and what is known of its training."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, cast

from netbrew.ops import Spec
from netbrew.proto import caffe2_pb2, own_message
from netbrew.proto.limits import check_nesting
from netbrew.transforms._analysis import Graph, Shapes, live, model_roles
from netbrew.transforms._graph import (
    BY_A_PASS,
    UNREAD,
    GradientSlice,
    HasProto,
    Model,
    NetLike,
    TransformError,
    as_model,
    names_of,
    parts_of,
    proto_of,
    sites,
    writing,
    written_blobs,
)
from netbrew.transforms._verify import StructuralVerifier, Structure

Target: TypeAlias = NetLike | Model


class PassContext:
    """The nets, shapes and training records that the steps of one `apply` or one hook share."""

    def __init__(
        self,
        target: Target,
        shapes: Shapes | None = None,
        keep: Iterable[Any] = (),
        init_net: NetLike | None = None,
        losses: Iterable[Any] = (),
        hook_arguments: Sequence[object] = (),
    ) -> None:
        self.target = target
        self.hook_arguments = hook_arguments
        self.net_def = proto_of(target)
        check_nesting(self.net_def, "the net")
        self.model = model = as_model(target)
        self.init_net = model.InitProto() if model else None
        if init_net is not None:
            self.init_net = proto_of(init_net, "init_net")
        self.shapes = {str(name): shape for name, shape in (shapes or {}).items()}
        self.keep = names_of(keep)
        self.losses = names_of(losses) or (list(model._losses) if model else [])
        self._structure = Structure(self.net_def)
        self.expendable: set[str] = set()  # blobs that an earlier step didn't have to keep
        self._unstarted: set[str] = set()  # blobs that the init net has gained, and that a workspace may lack

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Restore the nets and the model's records if the block raises."""
        model = self.model
        nets = [(net, net.__deepcopy__()) for net in (self.net_def, self.init_net) if net is not None]
        lists = [(each, list(each)) for each in _records(model)] if model else []
        tables: list[Any] = _tables(model) if model else []
        dicts = [(each, each.copy()) for each in tables]
        try:
            yield
            if self.init_net and self._unstarted:
                live.start(self.init_net, self._unstarted)
        except BaseException:
            for net, copy in nets:
                if net != copy:
                    net.CopyFrom(copy)
            for values, items in lists:
                values[:] = items
            for mapping, entries in dicts:
                _refill(mapping, entries)
            raise
        if model:
            model._losses = self.losses

    def view(self) -> Graph:
        """A new Graph of the net, with the losses, parameters and gradients that are known."""
        graph, model = Graph(self.net_def, self.shapes, self.keep, self.init_net), self.model
        graph.release(*(name for name in self.expendable if graph.kept.get(name) == UNREAD))
        graph.losses = [name for name in self.losses if name in graph]
        if model:
            graph.parameters = set(map(str, model.params))
            graph.grad_map = _by_name(model.grad_map)
            for parameter, gradient in _by_name(model.param_to_grad).items():
                if all(name in graph for name in parts_of(gradient)):  # models that share parameters share this dict
                    graph.note_gradient(parameter, gradient)
            graph.new_weights.existing = set(map(str, (*model.params, *model._computed_params)))
            graph.new_weights.are_filled = bool(model.init_params or self.losses)  # as an optimizer's state is
            infos = () if model.init_params else model._parameters_info.values()
            graph.analysis.recorded = {info.name: Spec(info.shape) for info in infos if info.shape is not None}
            graph.frozen = set(model._frozen)
            graph.analysis.declared = model_roles(model)
            if model.params or model._frozen:  # their values are in the workspace, where another net may update them
                graph.analysis.variables.update(map(str, model._computed_params))
        graph.kept.update(dict.fromkeys(graph.losses, "it is a loss"))
        return graph

    @contextmanager
    def editing(self, culprit: str) -> Iterator[Graph]:
        """A view for a rule or a pass, which is then written back and checked."""
        graph = self.view()
        graph.author = culprit
        existing, parameters, gradients = set(graph.final), set(graph.parameters), set(graph.param_to_grad)
        filled = written_blobs(self.init_net)
        with _blaming(culprit):
            yield graph
            _require_gradients(graph)
            graph.write()
        if self.model or graph.new_weights or graph.new_weights.restarted:
            self._unstarted |= (written_blobs(self.init_net) - filled) | graph.new_weights.restarted
        self.expendable = (self.expendable | existing) - graph.kept.keys()
        wanted = set(self.keep)
        self.keep = [name for name, reason in graph.kept.items() if name in wanted or reason == BY_A_PASS]
        self.losses, self.shapes = graph.losses, graph.analysis.shapes
        if self.model:
            _store_parameters(graph, self.model, parameters)
            _store_gradients(graph, self.model, gradients)
        self._structure.inputs.update(dict.fromkeys(graph.inputs, 0))  # a Graph gains an input only on purpose
        self._verify_structure(culprit)

    def call(self, culprit: str, function: Callable[..., object], arguments: Sequence[object]) -> None:
        """Run a plain function on the target, and check what it leaves. A net that it returns replaces the target's."""
        before = self._structure
        with _blaming(culprit):
            result = function(self.target, *arguments)
        # Any other result is an accident of the function's last line, such as a lambda's blob or a rule's report.
        replacement = own_message(cast(HasProto, result).Proto() if hasattr(type(result), "Proto") else result)
        self.net_def = proto_of(self.target)
        if isinstance(replacement, caffe2_pb2.NetDef) and replacement is not self.net_def:
            name = self.net_def.name
            sites.inherit(self.net_def, replacement)
            self.net_def.CopyFrom(replacement)
            self.net_def.name = name
        if self.model:
            self.init_net = self.model.InitProto()
        lost = self._verify_structure(culprit)
        writing.declare(self.net_def, set(before.inputs), list(self._structure.inputs), lost, drop_unread=False)

    def _verify_structure(self, culprit: str) -> set[str]:
        model = self.model
        verifier = StructuralVerifier(culprit, self._structure, self.net_def, self.init_net)
        verifier.check(self.losses, self.keep, model.param_to_grad if model else {})
        self._structure = verifier.after
        if model and model.grad_map:
            entries = (model.grad_map | model.param_to_grad).items()
            lasting = {key: at for key, at in entries if verifier.lost.isdisjoint(map(str, (key, *parts_of(at))))}
            _refill(model.grad_map, lasting)
        return verifier.lost


def _store_parameters(graph: Graph, model: Model, shown: set[str]) -> None:
    """Pass the graph's changes of parameters on to the model, and no more: a pass may also call the model's methods."""
    for old, new in graph.renames.items():
        model._rename_parameter(old, new)
    shown = {graph.renames.get(name, name) for name in shown}
    dropped, added = shown - graph.parameters, graph.parameters - shown
    # A frozen parameter becomes a computed one, so that checkpoints still have it.
    frozen = [blob for blob in model.params if blob in dropped and blob in graph]
    thawed = [blob for blob in model._computed_params if blob in added]
    model._computed_params[:] = [blob for blob in model._computed_params if blob not in added] + frozen
    model.params[:] = [blob for blob in model.params if blob not in dropped] + thawed
    model._frozen.update(map(str, frozen))
    model._frozen.difference_update(added, graph.dropped)
    for listed in _records(model) if graph.dropped else ():
        listed[:] = [blob for blob in listed if blob not in graph.dropped]
    for name in graph.dropped:
        model._parameters_info.pop(name, None)

    for name, weight in graph.new_weights.items():
        value = graph.value(name)
        is_matrix = value.spec is not None and value.ndim > 1  # weight decay spares the others
        model.AddParameter(name, "COMPUTED_PARAM" if weight.role == "state" else "WEIGHT" if is_matrix else None)
        model._own_state.update([name] * (not weight.is_shared))
    for name in sorted(added.difference(model.params)):
        model.AddParameter(name)


def _require_gradients(graph: Graph) -> None:
    """Refuse a new parameter that comes too late to be trained."""
    new = [name for name, weight in graph.new_weights.items() if weight.role == "parameter"]
    late = [name for name in new if name in graph.parameters and name not in graph.param_to_grad]
    if late and any(node.is_gradient for node in graph):
        cause = f'the new parameter "{late[0]}" would get no gradient, since the net has its backward pass already'
        raise TransformError(cause, "Make it in the first hook, or in a rule that puts it before a loss.")


def _store_gradients(graph: Graph, model: Model, shown: set[str]) -> None:
    blobs = {str(blob): blob for blob in (*model.grad_map, *model.params)}
    others = {name: found for name, found in _by_name(model.param_to_grad).items() if name not in shown}
    for mapping, named in ((model.param_to_grad, others | graph.param_to_grad), (model.grad_map, graph.grad_map)):
        unchanged = _by_name(mapping).items() & named.items()
        entries = {
            blobs.get(name, name): mapping[name] if (name, found) in unchanged else _refer(model, found)
            for name, found in named.items()
        }
        _refill(mapping, entries)


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"Raised in {culprit}. The nets are as they were before.")
        raise


def _records(model: Model) -> list[list[Any]]:
    return [model.params, model._computed_params, model.weights, model.biases]


def _tables(model: Model) -> list[dict[Any, Any] | set[str]]:
    return [model.param_to_grad, model.grad_map, model._parameters_info, model._frozen, model._own_state]


def _by_name(gradients: dict[Any, Any]) -> dict[str, str | GradientSlice]:
    return {
        str(blob): GradientSlice(*map(str, found)) if isinstance(found, tuple) else str(found)
        for blob, found in gradients.items()
    }


def _refer(model: Model, gradient: str | GradientSlice) -> Any:
    refer = model.net.GetBlobRef
    return GradientSlice(*map(refer, gradient)) if isinstance(gradient, tuple) else refer(gradient)


def _refill(mapping: dict[Any, Any], entries: dict[Any, Any]) -> None:
    """Replace a dict's entries in place, since other models and the user may hold it."""
    mapping.clear()
    mapping.update(entries)
