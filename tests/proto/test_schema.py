import copy
import os
import pickle
import subprocess
import sys

import pytest

from netbrew.proto import caffe2_pb2, metanet_pb2, predictor_consts_pb2
from netbrew.proto.caffe2_pb2 import Argument, DeviceOption, NetDef, OperatorDef, TensorProto


def test_an_operator_has_caffe2s_wire_form():
    op = OperatorDef(input=["x"], output=["y"], type="F", arg=[Argument(name="k", ints=[1, 2])])
    op.device_option.device_type = caffe2_pb2.CUDA
    assert op.SerializeToString() == b"\x0a\x01x\x12\x01y\x22\x01F\x2a\x07\x0a\x01k\x30\x01\x30\x02\x32\x02\x08\x01"


def test_tensor_data_is_packed_and_dims_are_not():
    assert TensorProto(dims=[1, 2], int32_data=[3, 4]).SerializeToString() == b"\x08\x01\x08\x02\x22\x02\x03\x04"


def test_defaults():
    assert TensorProto().data_type == TensorProto.FLOAT
    assert DeviceOption().device_type == caffe2_pb2.CPU
    assert metanet_pb2.ModelInfo().predictorType == "SINGLE_PREDICTOR"
    assert predictor_consts_pb2.PredictorConsts().META_NET_DEF == "!!META_NET_DEF"


def test_messages_pickle_and_copy():
    net = NetDef(name="n", device_option=DeviceOption(device_id=2))
    for message in (net, net.device_option, metanet_pb2.MetaNetDef(nets=[metanet_pb2.NetsMap(key="k", value=net)])):
        assert pickle.loads(pickle.dumps(message)) == copy.deepcopy(message) == message


def test_nested_messages_pickle_and_copy():
    segment = TensorProto(segment={"begin": 1, "end": 2}).segment
    for same in (pickle.loads(pickle.dumps(segment)), copy.copy(segment), copy.deepcopy(segment)):
        assert type(same) is TensorProto.Segment and same == segment


# Registers messages under the schema's names in the default pool, as the module that protoc writes would.
OTHER_PACKAGE = """
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

other = {}
for package, names in {
    "caffe2": ["NetDef", "TensorProto", "MetaNetDef", "PredictorConsts", "CaffeDatum"], "caffe": ["NetParameter"]
}.items():
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}/proto/{package}.proto", package=package)
    for name in names:
        file.message_type.add(name=name).field.add(name="title", number=1, type="TYPE_STRING", label="LABEL_OPTIONAL")
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    builder.BuildTopDescriptorsAndMessages(added, f"{package}_pb2", other)
"""
NETBREW = "from netbrew.proto import caffe2_legacy_pb2, caffe2_pb2, caffe_pb2, metanet_pb2, own_message\n"
BOTH_WORK = """
import copy, pickle
from google.protobuf import text_format

text = 'name: "n" op { arg { t { data_type: INT32 segment { begin: 1 end: 2 } } } }'
net = text_format.Parse(text, caffe2_pb2.NetDef())
tensor = net.op[0].arg[0].t
assert net.DESCRIPTOR.full_name == "caffe2.NetDef" and tensor.data_type == caffe2_pb2.TensorProto.INT32
assert caffe2_pb2.TensorProto.DataType.Name(2) == "INT32" and caffe2_pb2.DeviceTypeProto.Value("PROTO_CUDA") == 1
assert caffe2_pb2.TensorProto(int32_data=[3, 4]).SerializeToString() == bytes([0x22, 2, 3, 4])
net.device_option.cuda_gpu_id = 3
meta = metanet_pb2.MetaNetDef(nets=[{"key": "k", "value": net}])
for message in net, tensor.segment, meta, caffe_pb2.NetParameter(name="c"), caffe2_legacy_pb2.CaffeDatum(label=1):
    assert pickle.loads(pickle.dumps(message)) == copy.copy(message) == copy.deepcopy(message) == message
    assert text_format.Parse(str(message), type(message)()) == message
theirs = other["NetDef"].FromString(net.SerializeToString())
assert theirs.title == "n" and own_message(theirs) == net and own_message(net) is net
"""


@pytest.mark.parametrize("back_end", ["upb", "python"])
@pytest.mark.parametrize("imports", [OTHER_PACKAGE + NETBREW, NETBREW + OTHER_PACKAGE], ids=["before", "after"])
def test_another_package_may_have_the_same_schema(imports, back_end):
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": back_end}
    command = [sys.executable, "-W", "error", "-c", imports + BOTH_WORK]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_cuda_gpu_id_is_another_name_for_device_id():
    assert DeviceOption(cuda_gpu_id=1) == DeviceOption(device_id=1)
    op = OperatorDef()
    op.device_option.cuda_gpu_id = 3
    assert op.device_option.device_id == op.device_option.cuda_gpu_id == 3
    assert op.device_option.HasField("cuda_gpu_id")
    op.device_option.ClearField("cuda_gpu_id")
    assert not op.device_option.HasField("device_id")


def test_other_names_are_still_refused():
    with pytest.raises(ValueError, match="both"):
        DeviceOption(cuda_gpu_id=1, device_id=2)
    with pytest.raises(AttributeError):
        DeviceOption().gpu_id = 1
