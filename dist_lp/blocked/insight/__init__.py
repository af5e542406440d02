"""Solves that question a stored model: hold-outs, influence, and rows that it lacks."""
