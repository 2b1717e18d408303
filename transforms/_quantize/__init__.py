"""Int8 quantization of a prepared float net: plan, calibrate, try, convert and report. `passes.quantize` drives it."""

from netbrew.transforms._quantize.calibration import Calibration
from netbrew.transforms._quantize.converting import Conversion, with_last_axis
from netbrew.transforms._quantize.exclusions import Exclusions
from netbrew.transforms._quantize.operators import INT8_OPERATORS, Category, Int8Operator
from netbrew.transforms._quantize.planning import Plan, Step
from netbrew.transforms._quantize.ranges import METHODS
from netbrew.transforms._quantize.report import LayerReport, QuantizationReport
from netbrew.transforms._quantize.running import BatchRunner
from netbrew.transforms._quantize.samples import Batch, batch_parts, checked, first_and_all
from netbrew.transforms._quantize.trained import TrainedRanges, record_examples, take_examples
from netbrew.transforms._quantize.trials import MAX_ERROR, Trials

__all__ = [
    "INT8_OPERATORS",
    "MAX_ERROR",
    "METHODS",
    "Batch",
    "BatchRunner",
    "Calibration",
    "Category",
    "Conversion",
    "Exclusions",
    "Int8Operator",
    "LayerReport",
    "Plan",
    "QuantizationReport",
    "Step",
    "TrainedRanges",
    "Trials",
    "batch_parts",
    "checked",
    "first_and_all",
    "record_examples",
    "take_examples",
    "with_last_axis",
]
