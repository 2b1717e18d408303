"""Mutant nets through what reads a net without being asked to run it: the listings and the passes."""

import numpy as np
from fuzz import checks

from netbrew.ops._schema.spec import spec_of
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms import VerificationError, find_pass, show
from netbrew.transforms._graph import fill_operators

PASSES = "fold_batch_norm fold_constants fuse_activations merge_common_subexpressions remove_dead_code"
PASSES = [*PASSES.split(), "to_inference", "to_nchw", "to_nhwc"]


def check_tools(case, rng):
    """Some of the inputs become weights. A pass may refuse the net, but must not change its results."""
    checks.require_harmless(case.net)
    arrays = {name: x for name, x in case.feeds.items() if isinstance(x, np.ndarray)}
    weights = {name: x for name, x in list(arrays.items())[rng.randrange(2) :] if x.dtype == np.float32}
    init_net = NetDef(name="init", op=[op for item in weights.items() for op in fill_operators(*item)])
    inputs = {name: x for name, x in arrays.items() if name not in weights}
    shapes = {name: spec_of(x).like() for name, x in inputs.items()}
    str(show.listing(case.net, shapes, init_net=init_net))
    show.outline(case.net, shapes, init_net=init_net)
    str(show.summary(case.net, shapes, init_net=init_net))

    before, step = case.copy(), find_pass(rng.choice(PASSES))
    try:
        step.apply(case.net, shapes, case.net.op[-1].output, init_net, inputs=inputs if case.is_tame else None)
    except VerificationError as error:
        if "can't be verified" not in str(error) and "has no input" not in str(error):
            raise checks.Finding(str(error)) from None
    str(show.diff(before.net, case.net))
    return "ran"
