"""Dead code removal, common subexpression elimination and constant folding."""

from __future__ import annotations

from netbrew.proto import make_argument
from netbrew.transforms import Graph, Node, Skip, graph_pass
from netbrew.transforms._analysis import question_about, tidy_weights


@graph_pass
def remove_dead_code(graph: Graph) -> int | Skip:
    """Remove the operators that no output, loss, gradient or updated state depends on."""
    if not graph.outputs:
        return Skip("the net names no outputs, so any unread blob may be one; pass keep=[...]")
    graph.keep_only([*graph.outputs, *graph.state])
    count = len(graph)
    for node in reversed(graph):
        only_draws = node.type == "Dropout" or node.type.endswith("Fill")
        if (node.is_pure or only_draws) and not any(value.is_used for value in node.writes):
            graph.remove(node)
    return count - len(graph)


@graph_pass
def merge_common_subexpressions(graph: Graph) -> int:
    """Where pure operators do the same to the same values, keep only the first."""
    count = 0
    for level in graph.walk():
        firsts: dict[object, Node] = {}
        for node in level:
            if node.is_pure and (first := firsts.setdefault(_meaning(node), node)) is not node:
                level.replace(node, first.outputs)
                count += 1
    return count


def _meaning(node: Node) -> object:
    arguments = frozenset(make_argument(*item).SerializeToString() for item in node.args.effective().items())
    # The backward pass stays apart from the forward one, so that what `recompute` repeats on purpose survives.
    place = node.op.is_gradient_op, node.op.device_option.SerializeToString()
    return node.type, node.inputs, len(node.outputs), arguments, place


@graph_pass
def fold_constants(graph: Graph) -> int | Skip:
    """Move whatever depends on constant weights alone into the init net. Compressed weights stay compressed."""
    if graph.init_net is None:
        return Skip("there is no init net to fold into")
    count = 0
    with tidy_weights(graph):
        for node in graph:
            stays = node.type == "Decompress" or (node.type == "Copy" and node.output.is_kept)
            if node.is_pure and not stays and all(value.is_constant for value in node.inputs):
                graph.replace(node, graph.before(node).init.like(node))
                count += 1
    question = next(filter(None, (question_about(graph, value) for value in graph.inputs.values())), None)
    return Skip(question) if question and not count else count
