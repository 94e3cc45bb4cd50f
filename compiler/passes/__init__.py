"""Graph transformations that are not rewrites."""
