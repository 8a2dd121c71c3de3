"""The eager entry points."""
