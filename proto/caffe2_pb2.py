"""Caffe2's messages and enums, with the short device names that its scripts use."""

from netbrew.proto._former_names import accept_former_names as _accept_former_names
from netbrew.proto._schema import caffe2_pb2 as _generated
from netbrew.proto._schema.caffe2_pb2 import *

CPU = _generated.PROTO_CPU
CUDA = _generated.PROTO_CUDA
MKLDNN = _generated.PROTO_MKLDNN
OPENGL = _generated.PROTO_OPENGL
OPENCL = _generated.PROTO_OPENCL
IDEEP = _generated.PROTO_IDEEP
HIP = _generated.PROTO_HIP
COMPILE_TIME_MAX_DEVICE_TYPES = _generated.PROTO_COMPILE_TIME_MAX_DEVICE_TYPES

_accept_former_names(_generated.DeviceOption)
