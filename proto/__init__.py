"""Caffe2's schema and file formats: binary and text nets, tensors, minidb, saved blobs and safetensors."""

from netbrew.proto import caffe2_pb2, metanet_pb2, predictor_consts_pb2
from netbrew.proto._arrays import plain_array
from netbrew.proto._caffe_files import caffe_blob_to_numpy, load_caffe_net
from netbrew.proto._diagnosis import is_minidb_at, stray_file, stray_file_at
from netbrew.proto._drafts import drafting, require_writable
from netbrew.proto._mapped import MappedArray, Pages
from netbrew.proto._names import require_utf8
from netbrew.proto._pair_files import (
    INIT_FILE,
    PREDICT_FILE,
    bridged,
    drafting_weights,
    read_net_file,
    write_pair_files,
)
from netbrew.proto._pool import own_message, require_own
from netbrew.proto._safetensors import METADATA as SAFETENSORS_METADATA
from netbrew.proto._safetensors import LazyTensor, SafetensorsFile, fits_safetensors, safetensors_chunks
from netbrew.proto._seals import sealed_records
from netbrew.proto._system import (
    YIELD_FUNCTION,
    cache_folder,
    file_name,
    is_closed_pipe,
    memory_limit,
    open_to_read,
    read_file,
    real_path_within,
    register_at_fork,
    usable_cores,
    usable_cpus,
    yield_core,
)
from netbrew.proto.arguments import argument_floats, argument_value, make_argument
from netbrew.proto.atomic import atomic_write
from netbrew.proto.errors import FormatError
from netbrew.proto.nets import load_net, parse_net, save_net
from netbrew.proto.quantized import Quantization, dequantize, quantization_of, quantize, quantized_type
from netbrew.proto.tensors import DTYPES, data_type_of, numpy_to_tensor, tensor_to_numpy

__all__ = [
    "DTYPES",
    "INIT_FILE",
    "PREDICT_FILE",
    "SAFETENSORS_METADATA",
    "YIELD_FUNCTION",
    "FormatError",
    "LazyTensor",
    "MappedArray",
    "Pages",
    "Quantization",
    "SafetensorsFile",
    "argument_floats",
    "argument_value",
    "atomic_write",
    "bridged",
    "cache_folder",
    "caffe2_pb2",
    "caffe_blob_to_numpy",
    "data_type_of",
    "dequantize",
    "drafting",
    "drafting_weights",
    "file_name",
    "fits_safetensors",
    "is_closed_pipe",
    "is_minidb_at",
    "load_caffe_net",
    "load_net",
    "make_argument",
    "memory_limit",
    "metanet_pb2",
    "numpy_to_tensor",
    "open_to_read",
    "own_message",
    "parse_net",
    "plain_array",
    "predictor_consts_pb2",
    "quantization_of",
    "quantize",
    "quantized_type",
    "read_file",
    "read_net_file",
    "real_path_within",
    "register_at_fork",
    "require_own",
    "require_utf8",
    "require_writable",
    "safetensors_chunks",
    "save_net",
    "sealed_records",
    "stray_file",
    "stray_file_at",
    "tensor_to_numpy",
    "usable_cores",
    "usable_cpus",
    "write_pair_files",
    "yield_core",
]
