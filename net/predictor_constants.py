"""The keys and blob names of an exported predictor, as attributes of `predictor_constants`."""

from netbrew.proto.predictor_consts_pb2 import PredictorConsts

__all__ = ["predictor_constants"]

predictor_constants = PredictorConsts()
