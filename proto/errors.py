"""The error for data that is not what it should be."""

__all__ = ["FormatError"]


class FormatError(ValueError):
    """A file or message is damaged, or of another kind. The one-line message names it and the cause."""
