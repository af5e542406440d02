"""The classes and functions that `dist_lp` exports."""
