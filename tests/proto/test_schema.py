import copy
import pickle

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
