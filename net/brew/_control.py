"""Branches and loops whose bodies are models."""

from __future__ import annotations

from netbrew.net.brew._registry import Register
from netbrew.net.core._blob import Blob, BlobReference, Blobs, as_list, name_of, scoped_names
from netbrew.net.core._bodies import add_control_flow
from netbrew.net.model_helper import ModelHelper


@Register
def cond(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: Blobs,
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Run one model's net or the other's. They may read any blob, but only writes to `external_blobs` reach out."""
    _add(model, "If", cond_blob, external_blobs, then_net=then_model, else_net=else_model)


@Register
def loop(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: Blobs,
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Run `cond_model`'s net, and then `loop_model`'s if `cond_blob` is true, until it is false. See `cond`."""
    _add(model, "While", cond_blob, external_blobs, loop_net=loop_model, cond_net=cond_model)


def _add(model: ModelHelper, type: str, condition: Blob, external: Blobs, **bodies: ModelHelper | None) -> None:
    blobs = as_list(external)
    nets = {argument: body.net if body else None for argument, body in bodies.items()}
    shared = {*map(name_of, blobs), *scoped_names(blobs)}
    add_control_flow(model.net, type, BlobReference(scoped_names([condition])[0]), shared, nets)
