"""Operators that normalise: by the statistics of channels, of rows or of neighbours."""
