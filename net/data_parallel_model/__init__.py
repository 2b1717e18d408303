"""One replica of a model on each device, under the names of `caffe2.python.data_parallel_model`."""

from netbrew.net.data_parallel_model._building import Parallelize, Parallelize_CPU, Parallelize_GPU
from netbrew.net.data_parallel_model._memory import OptimizeGradientMemory
from netbrew.net.data_parallel_model._ranks import MPIRendezvous
from netbrew.net.data_parallel_model._running import (
    CreateNet,
    ExtractPredictorNet,
    FinalizeAfterCheckpoint,
    GetCheckpointParams,
    GetLearningRateBlobNames,
    RunInitNet,
    RunNet,
    Synchronize,
)

__all__ = [
    "CreateNet",
    "ExtractPredictorNet",
    "FinalizeAfterCheckpoint",
    "GetCheckpointParams",
    "GetLearningRateBlobNames",
    "MPIRendezvous",
    "OptimizeGradientMemory",
    "Parallelize",
    "Parallelize_CPU",
    "Parallelize_GPU",
    "RunInitNet",
    "RunNet",
    "Synchronize",
]
