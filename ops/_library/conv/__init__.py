"""Operators that slide a window over images: convolutions and pools."""
