"""Caffe2's schema and file formats: binary and text nets, tensors, minidb and saved blobs."""

from netbrew.proto import caffe2_pb2, metanet_pb2, predictor_consts_pb2
from netbrew.proto.arguments import argument_floats, argument_value, make_argument
from netbrew.proto.atomic import atomic_write
from netbrew.proto.errors import FormatError
from netbrew.proto.nets import load_net, parse_net, save_net
from netbrew.proto.quantized import Quantization, dequantize, quantization_of, quantize, quantized_type
from netbrew.proto.tensors import DTYPES, data_type_of, numpy_to_tensor, tensor_to_numpy

__all__ = [
    "DTYPES",
    "FormatError",
    "Quantization",
    "argument_floats",
    "argument_value",
    "atomic_write",
    "caffe2_pb2",
    "data_type_of",
    "dequantize",
    "load_net",
    "make_argument",
    "metanet_pb2",
    "numpy_to_tensor",
    "parse_net",
    "predictor_consts_pb2",
    "quantization_of",
    "quantize",
    "quantized_type",
    "save_net",
    "tensor_to_numpy",
]
