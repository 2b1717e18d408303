"""Operators that read and write databases: checkpoints and data sets."""
