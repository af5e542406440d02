"""Iterative methods. A solver sees an operator or arrays, never a store."""
