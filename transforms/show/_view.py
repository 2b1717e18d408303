"""What is shown of a Graph besides its structure. Any net will do: with unknown operators, or with wrong shapes."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Iterable, Iterator

from netbrew import ops
from netbrew.ops import Spec
from netbrew.proto import FormatError, caffe2_pb2
from netbrew.transforms._analysis import Graph, Roles, Shapes, infer_shapes
from netbrew.transforms._graph import NetLike, Node, Value, as_model, proto_of
from netbrew.transforms.show._settings import settings_of
from netbrew.transforms.show._text import decoded, printable

_PRODUCTS = re.compile(r"(Int8)?(Conv([123]D|Relu|Transpose)?|FC(Transposed|PerChannel)?|(Batch)?MatMul)(Gradient)?")


class View:
    """Annotations for the graphs of one listing, diff or drawing, and for those nested in them."""

    def __init__(self) -> None:
        self.specs: dict[Value, Spec] = {}
        self.problems: dict[Node, str] = {}
        """Why an operator's shape rule refused."""
        self.parameters: set[Value] = set()
        """The blobs that a net reads first, other than its inputs."""
        self.constants: set[Value] = set()
        """Those of the parameters that are known never to be trained."""
        self.settings = functools.cache(lambda node: settings_of(node.op))
        self.nested = functools.cache(_nested_graphs)

    def open(self, net: NetLike, shapes: Shapes | None, init_net: NetLike | None, with_shapes: bool = True) -> Graph:
        """The net's graph, annotated. `init_net` gives the parameters; for a model, it is by default its own."""
        graph, given = graph_of(net), {str(name): shape for name, shape in (shapes or {}).items()}
        init_net = getattr(net, "param_init_net", None) if init_net is None else init_net
        roles = Roles(net, init_net)
        fed = [name for name in given if roles.get(name) == "input"]
        if fed or as_model(net):  # a model's init net holds no examples
            roles = Roles(net, init_net, fed)
        self._find_parameters(graph, roles)
        if with_shapes:
            final, inputs = {} if init_net is None else self.open(init_net, None, None).final, set(roles.inputs)
            filled = {name: self.specs[value] for name, value in final.items() if value in self.specs}
            # A placeholder of one element or none says nothing of the input's shape.
            known = {name: spec for name, spec in filled.items() if name not in inputs or spec.size > 1} | given
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ops.ArgumentWarning)
                self._find_shapes(graph, known)
        return graph

    def walk(self, graph: Graph) -> Iterator[Node]:
        """Every operator, those of nested nets too."""
        for node in graph:
            yield node
            for inner in self.nested(node).values():
                yield from self.walk(inner)

    def _find_parameters(self, graph: Graph, roles: Roles) -> None:
        self.parameters.update(value for name, value in graph.inputs.items() if roles.get(name, "input") != "input")
        fixed = (name for name in graph.inputs if roles.get(name) == "constant" and name not in roles.assumed)
        self.constants.update(graph.inputs[name] for name in fixed)
        for inner in (inner for node in graph for inner in self.nested(node).values()):
            self._find_parameters(inner, Roles(inner.net_def))

    def _find_shapes(self, graph: Graph, known: dict[str, Spec | Iterable[int]]) -> None:
        unused = {name: given for name, given in known.items() if name not in graph.inputs}
        self.specs.update((value, _as_spec(known[name])) for name, value in graph.inputs.items() if name in known)
        for node in graph:
            for inner in self.nested(node).values():
                self._find_shapes(inner, {name: known[name] for name in inner.inputs if name in known})
            specs = self._infer(node, known)
            for value in node.reads:
                if value.name in specs and value.name not in node.op.output:
                    known[value.name] = self.specs[value] = specs[value.name]  # a bare shape now has its type
            for value in node.writes:
                known.pop(value.name, None)
                if value.name in specs:
                    known[value.name] = self.specs[value] = specs[value.name]
                elif value.name in unused and node not in self.problems:  # such as what it reads from a file
                    known[value.name] = unused.pop(value.name)
                    self.specs[value] = _as_spec(known[value.name])

    def _infer(self, node: Node, known: Shapes) -> dict[str, Spec]:
        """The specs around one operator. Each is inferred alone, so a refusal costs only the shapes after it."""
        if all(name in known for name in node.op.input) and ops.is_operator(node.type):
            try:
                return infer_shapes(caffe2_pb2.NetDef(op=[node.op]), {name: known[name] for name in node.op.input})
            except ops.NetError as error:
                unplaced = error.__context__ if isinstance(error.__context__, ops.NetError) else error
                self.problems[node] = printable(unplaced.cause)
            except FormatError as error:
                self.problems[node] = printable(str(error))
        return {}


def graph_of(net: NetLike) -> Graph:
    return Graph(proto_of(net), check=False)


def outputs_of(graph: Graph) -> list[Value]:
    """The outputs that the net declares, or else each first output that nothing reads and that updates no input."""
    if graph.net_def.external_output:
        return [graph.final[name] for name in graph.net_def.external_output if name in graph.final]
    firsts = (node.output for node in graph if node.outputs)
    return [v for v in firsts if not v.readers and graph.final[v.name] is v and v.name not in graph.inputs]


def is_backward(node: Node) -> bool:
    """Whether it belongs to the backward pass. Caffe2 never marks the operator that fills a loss's gradient."""
    is_seed = node.type == "ConstantFill" and any(decoded(v.name).endswith("_autogen_grad") for v in node.outputs)
    return is_seed or node.is_gradient


def is_product(node: Node) -> bool:
    """Whether it is a convolution or a matrix product, or the gradient of one."""
    return bool(_PRODUCTS.fullmatch(decoded(node.type)))


def _nested_graphs(node: Node) -> dict[str, Graph]:
    """The nested nets' graphs by argument name. Unlike `node.bodies`, these include a recurrent net's steps."""
    graphs = {}
    for argument in node.op.arg:
        if argument.HasField("n"):
            graphs[decoded(argument.name)] = graph_of(argument.n)
        graphs.update({f"{argument.name}[{at}]": graph_of(net) for at, net in enumerate(argument.nets)})
    return graphs


def _as_spec(given: Spec | Iterable[int]) -> Spec:
    return given if isinstance(given, Spec) else Spec(given)
