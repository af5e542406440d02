"""Rows of features: how tasks read them, and how they are scaled and projected."""
