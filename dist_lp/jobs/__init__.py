"""Job files: make a store hold what its inputs say."""
