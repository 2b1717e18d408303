"""Graph in, graph out: rules, passes and pipelines, on a view that is safe for in-place nets and training nets.

A rule replaces a pattern (see `rewrite`), and a pass edits a whole `Graph` (see `graph_pass`):

    @rewrite(lambda op, x: op.Mul(x, op.Sigmoid(x)))
    def swish(op, x):
        return op.Swish(x)

    @graph_pass
    def drop_copies(graph):
        for node in graph.find("Copy"):
            graph.replace(node, node.inputs[0])

    print(Pipeline([drop_copies, swish]).apply(net_def, {"data": (8, 4)}, verify=True))
    model.AddGradientOperators([loss], pre_grad_net_transformer_fun=swish)

The built-in passes are in `netbrew.transforms.passes`.
"""

from netbrew.transforms._analysis import Graph, Layer, Roles, declare_roles, join, layer_of
from netbrew.transforms._graph import (
    Arguments,
    Builder,
    GradientSlice,
    Node,
    NoInitialValue,
    TransformError,
    UnknownShape,
    Value,
    VerificationError,
)
from netbrew.transforms._rewriting import (
    Miss,
    Pass,
    Pipeline,
    Report,
    Rule,
    Skip,
    Transform,
    find_pass,
    graph_pass,
    pass_names,
    rewrite,
)

__all__ = [
    "Arguments",
    "Builder",
    "GradientSlice",
    "Graph",
    "Layer",
    "Miss",
    "NoInitialValue",
    "Node",
    "Pass",
    "Pipeline",
    "Report",
    "Roles",
    "Rule",
    "Skip",
    "Transform",
    "TransformError",
    "UnknownShape",
    "Value",
    "VerificationError",
    "declare_roles",
    "find_pass",
    "graph_pass",
    "join",
    "layer_of",
    "pass_names",
    "rewrite",
]
