"""Writing a function down as a net with symbolic sizes, and what builds on that: planned training and int8."""

from netbrew.net.eager._tracing.quantize import QuantizedModule, quantize
from netbrew.net.eager._tracing.trace import trace
from netbrew.net.eager._tracing.trainable import TrainableModel, to_trainable

__all__ = ["QuantizedModule", "TrainableModel", "quantize", "to_trainable", "trace"]
