"""Arithmetic on arrays. Kernels know nothing of Dask, Zarr or the store."""
