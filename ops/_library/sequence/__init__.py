"""Sequences: recurrent nets and their cells, and padding and masking by length."""
