"""Device options. They are recorded and saved as in Caffe2, while every operator runs on the CPU."""

from collections.abc import Iterable
from typing import Any

from netbrew.proto import caffe2_pb2


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
    *,
    cuda_gpu_id: int | None = None,
) -> caffe2_pb2.DeviceOption:
    """Make a DeviceOption message. `cuda_gpu_id` is the former name of `device_id`."""
    return caffe2_pb2.DeviceOption(
        device_type=device_type,
        device_id=device_id if cuda_gpu_id is None else cuda_gpu_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


def IsGPUDeviceType(device_type: int) -> bool:
    """Whether it is CUDA or HIP."""
    return device_type in (caffe2_pb2.PROTO_CUDA, caffe2_pb2.PROTO_HIP)


def device_option_equal(
    opt1: caffe2_pb2.DeviceOption | None,
    opt2: caffe2_pb2.DeviceOption | None,
    ignore_node_name: bool = True,
    ignore_random_seed: bool = True,
) -> bool:
    """Whether two options name one device. All CPU ids count as one."""
    if opt1 is None or opt2 is None:
        return opt1 is opt2

    def identity(option: caffe2_pb2.DeviceOption) -> tuple[Any, ...]:
        return (
            option.device_type,
            option.device_type != caffe2_pb2.PROTO_CPU and option.device_id,
            ignore_node_name or option.node_name,
            ignore_random_seed or option.random_seed,
        )

    return identity(opt1) == identity(opt2)
