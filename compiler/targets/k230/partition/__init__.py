"""Which nodes run on the KPU, and which of them share a function."""
