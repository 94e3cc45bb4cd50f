"""What a compile and a cost server agree on. `docs/cost-server.md` describes the routes."""

SOURCE_HEADER = "X-Cost-Source"
"""kpuforge's own server says here whether its figure is "measured" or an "estimate"."""
MAX_MILLISECONDS = 1e6
"""A longer time is taken for a fault, so that no sum of costs leaves the solver's range."""
