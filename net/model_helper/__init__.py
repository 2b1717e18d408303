"""Models, under the names of `caffe2.python.model_helper`."""

from netbrew.net.model_helper._extract import ExtractPredictorNet
from netbrew.net.model_helper._model import ModelHelper

__all__ = ["ExtractPredictorNet", "ModelHelper"]
