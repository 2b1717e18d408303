"""Operators that combine tensors across MPI ranks and across devices."""
