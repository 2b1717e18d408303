"""The built-in passes. Call `apply` on one, give it as a hook, or name it to `netbrew transform --pass`."""

from netbrew.transforms.passes._activations import fuse_activations
from netbrew.transforms.passes._affine import fold_batch_norm
from netbrew.transforms.passes._compress import compress_weights
from netbrew.transforms.passes._fake_quantize import fake_quantize
from netbrew.transforms.passes._formulas import recognize_gelu, recognize_layer_norm, recognize_rms_norm
from netbrew.transforms.passes._inference import to_inference
from netbrew.transforms.passes._int8 import quantize
from netbrew.transforms.passes._layout import to_nchw, to_nhwc
from netbrew.transforms.passes._lora import lora, merge_lora
from netbrew.transforms.passes._nans import find_nans
from netbrew.transforms.passes._parallel import merge_parallel_layers
from netbrew.transforms.passes._per_example import clip_per_example
from netbrew.transforms.passes._prune import prune
from netbrew.transforms.passes._recompute import recompute
from netbrew.transforms.passes._simplify import fold_constants, merge_common_subexpressions, remove_dead_code
from netbrew.transforms.passes._training import clip_gradients, freeze
from netbrew.transforms.passes._updates import accumulate_gradients, average_weights

# isort: split
# For netbrew's other rooms. `__all__` has only what the manual documents.
from netbrew.transforms.passes._activations import swish as swish
from netbrew.transforms.passes._formulas import number_in as number_in
from netbrew.transforms.passes._inference import cut_down as cut_down
from netbrew.transforms.passes._inference import has_modes as has_modes
from netbrew.transforms.passes._training import norm_of as norm_of
from netbrew.transforms.passes._training import parameters_named as parameters_named
from netbrew.transforms.passes._training import stop_needless_gradients as stop_needless_gradients

__all__ = [
    "accumulate_gradients",
    "average_weights",
    "clip_gradients",
    "clip_per_example",
    "compress_weights",
    "fake_quantize",
    "find_nans",
    "fold_batch_norm",
    "fold_constants",
    "freeze",
    "fuse_activations",
    "lora",
    "merge_common_subexpressions",
    "merge_lora",
    "merge_parallel_layers",
    "prune",
    "quantize",
    "recognize_gelu",
    "recognize_layer_norm",
    "recognize_rms_norm",
    "recompute",
    "remove_dead_code",
    "to_inference",
    "to_nchw",
    "to_nhwc",
]
