"""The keys of an exported predictor."""

from netbrew.proto._schema.predictor_consts_pb2 import *
