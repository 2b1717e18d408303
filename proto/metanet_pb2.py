"""The messages of an exported predictor."""

from netbrew.proto._schema.metanet_pb2 import *
