"""The store: its files, its manifests and its commits. Only this layer knows the format."""
