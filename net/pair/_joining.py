"""A pair as part of another model."""

from __future__ import annotations

from collections.abc import Mapping

from netbrew import transforms
from netbrew.net import core, scope
from netbrew.net._runtime import as_pair
from netbrew.net.core._blob import Blob, name_of
from netbrew.net.model_helper import ModelHelper


def join(
    model: ModelHelper, nets: tuple[object, object], prefix: str, inputs: Mapping[str, Blob], *, train: bool = False
) -> list[core.BlobReference]:
    """Add an init net and a predict net to a model, with `prefix` before all their names, and return the outputs.

    `inputs` gives the model's blob for each of the pair's inputs. Its weights stay as they are, unless `train`.
    """
    outputs: list[str] = []

    @transforms.graph_pass(preserves=False)
    def join(graph: transforms.Graph) -> None:
        given = {name: graph.value(_full_name(blob)) for name, blob in inputs.items()}
        results = transforms.join(graph.at_end(), as_pair(*nets), scope.CurrentNameScope() + prefix, given, train=train)
        outputs.extend(value.name for value in results)

    declared = list(model.Proto().external_output)
    join.apply(model)
    model.Proto().external_output[:] = declared  # the model isn't finished, so what is unread is no output yet
    return [core.BlobReference(name, model.net) for name in outputs]


def _full_name(blob: Blob) -> str:
    return name_of(blob if isinstance(blob, core.BlobReference) else core.ScopedName(blob))
