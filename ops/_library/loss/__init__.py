"""Losses, and the metrics that are reported beside them. No gradient flows to labels, targets or weights."""
