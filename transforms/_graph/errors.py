"""What transforms raise."""

from netbrew.ops import NetError, ShapeError


class TransformError(NetError):
    """An edit isn't possible, a transform can't be found, or a pipeline doesn't settle."""


class VerificationError(TransformError):
    """A transform changed what the net computes, or the net can't be run to find out."""


class UnknownShape(ShapeError):
    """A transform asked for a shape that can't be inferred."""


class NoInitialValue(TransformError):
    """A transform asked the init net for what it can't give. Like UnknownShape, it makes a rule skip its match."""
