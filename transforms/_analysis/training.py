"""What a net's operators show of its training, for nets that have no model to say it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netbrew.transforms._graph import GradientSlice, Value

if TYPE_CHECKING:
    from netbrew.transforms._analysis.graph import Graph


def known_gradients(graph: Graph) -> dict[str, Value | GradientSlice]:
    """The parameters' gradients.

    A model knows its gradients. In a bare net they go by their names, and the data's is left out if that shows.
    """
    if graph.parameters or graph.frozen:
        return graph.gradients
    named = [name for name in graph.inputs if f"{name}_grad" in graph]
    updated = set(graph.state)
    return {name: graph[f"{name}_grad"] for name in [name for name in named if name in updated] or named}


def trained_weights(graph: Graph) -> list[Value]:
    """The parameters that the net updates."""
    updated = (graph.inputs[name] for name in graph.state if name in graph.inputs)
    return [value for value in updated if value.role == "parameter"]
