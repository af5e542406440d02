"""Questions to a stored model: how good its labels are, why, and what to label next."""
