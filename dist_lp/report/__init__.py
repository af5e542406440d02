"""One HTML page that describes a version."""
