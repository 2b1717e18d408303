"""Caffe 1 models as nets, under the names of `caffe2.python.caffe_translator`.

python -m netbrew.net.caffe_translator deploy.prototxt weights.caffemodel
"""

from netbrew.net.caffe_translator import _elementwise, _layers, _losses, _shapes, _windows  # noqa: F401  (they register)
from netbrew.net.caffe_translator._model import ConvertTensorProtosToInitNet, TranslateModel, TranslatorRegistry
from netbrew.net.caffe_translator._pair import translate_files
from netbrew.net.caffe_translator._translation import AddArgument, BaseTranslate

__all__ = [
    "AddArgument",
    "BaseTranslate",
    "ConvertTensorProtosToInitNet",
    "TranslateModel",
    "TranslatorRegistry",
    "translate_files",
]
