"""Building nets, under the names of `caffe2.python.core`."""

from netbrew.net.core._blob import BlobReference, ScopedBlobReference, ScopedName
from netbrew.net.core._constants import DataType
from netbrew.net.core._crossing import InjectDeviceCopiesAmongNets, InjectDeviceCopiesAmongNetsWithoutB2D
from netbrew.net.core._device import DeviceOption, IsGPUDeviceType, device_option_equal
from netbrew.net.core._net import Net
from netbrew.net.core._operator import CreateOperator, IsOperator
from netbrew.net.core._plan import ExecutionStep, Plan, execution_step, to_execution_step
from netbrew.net.core._python import CreatePythonOperator
from netbrew.net.core._ssa import get_op_ids_in_path, get_output_producers, get_ssa, get_undefined_blobs
from netbrew.net.scope import DeviceScope, NameScope
from netbrew.net.workspace import C, GlobalInit
from netbrew.transforms.autodiff import GradientSlice

__all__ = [
    "BlobReference",
    "C",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GlobalInit",
    "GradientSlice",
    "InjectDeviceCopiesAmongNets",
    "InjectDeviceCopiesAmongNetsWithoutB2D",
    "IsGPUDeviceType",
    "IsOperator",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "device_option_equal",
    "execution_step",
    "get_op_ids_in_path",
    "get_output_producers",
    "get_ssa",
    "get_undefined_blobs",
    "to_execution_step",
]
