"""Positive-unlabelled learning on arrays: partial transport, the forest, and the prior."""
