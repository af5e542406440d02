"""How good answers are: the hold-out, its figures, and the confidence model."""
