"""Sums, means, norms and extremes over axes, and the positions of the extremes."""
