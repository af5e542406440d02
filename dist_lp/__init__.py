"""Label propagation and PU learning, out of core."""
