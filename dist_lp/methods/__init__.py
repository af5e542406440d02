"""Methods: one for each way to learn. See `base.Method`."""
