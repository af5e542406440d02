"""Kernels of the neighbour search. A key is a squared distance, in float64."""
