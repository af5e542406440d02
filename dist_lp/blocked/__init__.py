"""Algorithms over the blocks of a store, as Dask tasks within a memory plan."""
