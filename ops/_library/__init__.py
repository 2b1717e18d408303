"""The built-in operators: a family to a file or a folder. Importing a module registers its operators."""

from netbrew.ops._library.collective import world
from netbrew.ops._library.collective.ranks import Patience
from netbrew.ops._library.control.branches import truth
from netbrew.ops._library.control.python import Function, register
from netbrew.ops._library.control.tape import gradient_name
from netbrew.ops._library.conv.convolution import ConvArgs, ConvTransposeArgs
from netbrew.ops._library.conv.deformable import DeformConvArgs
from netbrew.ops._library.conv.window import CAFFE, SAME, Window
from netbrew.ops._library.detection._boxes import MAX_GROWTH
from netbrew.ops._library.detection._rois import Bins
from netbrew.ops._library.detection._suppression import Suppression
from netbrew.ops._library.detection.detections import Selecting
from netbrew.ops._library.detection.keypoints import LEAST_CURVATURE, MAX_STEP
from netbrew.ops._library.detection.proposals import ProposalArgs
from netbrew.ops._library.detection.pyramid import LEVEL_SLACK, Collecting, Distributing
from netbrew.ops._library.detection.roi_align import Sampling
from netbrew.ops._library.detection.transform import Rotation
from netbrew.ops._library.elementwise.broadcast import Broadcasting
from netbrew.ops._library.elementwise.cast import named_dtype
from netbrew.ops._library.elementwise.pointwise import GRADIENT_FORMULAS
from netbrew.ops._library.fill.constant import fill_value, typed_scalar
from netbrew.ops._library.fill.extent import Extent, element_type, elements
from netbrew.ops._library.fill.given import GIVEN_FILLS
from netbrew.ops._library.fused.append import Append
from netbrew.ops._library.fused.attention import Attention
from netbrew.ops._library.fused.chain import Chain
from netbrew.ops._library.fused.group import Group
from netbrew.ops._library.fused.separable import Separable
from netbrew.ops._library.int8._levels import Levels, levels, to
from netbrew.ops._library.int8.conversion import fill_for
from netbrew.ops._library.int8.fake import STEPS, WEIGHT_REACH, Rounding, levels_of_range, span, type_of_range
from netbrew.ops._library.int8.pointwise import PROBABILITY_SCALE
from netbrew.ops._library.int8.shape import Enlarging, Int8Cut
from netbrew.ops._library.loss.entropy import TINY
from netbrew.ops._library.norm.batch import Settings
from netbrew.ops._library.norm.lrn import Response
from netbrew.ops._library.optimizer._update import SETTINGS, UPDATE_RULES
from netbrew.ops._library.optimizer.adamw import AdamWArgs
from netbrew.ops._library.optimizer.constraints import NORM_FLOOR
from netbrew.ops._library.optimizer.learning_rate import Schedule, SubSchedule, curve_at, table_of_pieces
from netbrew.ops._library.shape.concat import ConcatArgs
from netbrew.ops._library.shape.pixels import Padding, Scales
from netbrew.ops._library.shape.repeat import Tiling
from netbrew.ops._library.shape.slice import Cut
from netbrew.ops._library.storage import database, objects, weight_files
from netbrew.ops._library.storage.database import Database, DBReader

__all__ = [
    "CAFFE",
    "GIVEN_FILLS",
    "GRADIENT_FORMULAS",
    "LEAST_CURVATURE",
    "LEVEL_SLACK",
    "MAX_GROWTH",
    "MAX_STEP",
    "NORM_FLOOR",
    "PROBABILITY_SCALE",
    "SAME",
    "SETTINGS",
    "STEPS",
    "TINY",
    "UPDATE_RULES",
    "WEIGHT_REACH",
    "AdamWArgs",
    "Append",
    "Attention",
    "Bins",
    "Broadcasting",
    "Chain",
    "Collecting",
    "ConcatArgs",
    "ConvArgs",
    "ConvTransposeArgs",
    "Cut",
    "DBReader",
    "Database",
    "DeformConvArgs",
    "Distributing",
    "Enlarging",
    "Extent",
    "Function",
    "Group",
    "Int8Cut",
    "Levels",
    "Padding",
    "Patience",
    "ProposalArgs",
    "Response",
    "Rotation",
    "Rounding",
    "Sampling",
    "Scales",
    "Schedule",
    "Selecting",
    "Separable",
    "Settings",
    "SubSchedule",
    "Suppression",
    "Tiling",
    "Window",
    "curve_at",
    "database",
    "element_type",
    "elements",
    "fill_for",
    "fill_value",
    "gradient_name",
    "levels",
    "levels_of_range",
    "named_dtype",
    "objects",
    "register",
    "span",
    "table_of_pieces",
    "to",
    "truth",
    "type_of_range",
    "typed_scalar",
    "weight_files",
    "world",
]
