"""Operators that pick, scatter and pool rows by indices, lengths, segment ids or masks."""
