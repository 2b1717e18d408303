"""Finding the user's line on the call stack."""

from __future__ import annotations

import sys
from types import FrameType


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside netbrew, and how far up from the caller it is, as `warnings.warn` counts."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("netbrew.", "contextlib")):
        frame, level = frame.f_back, level + 1
    return frame, level
