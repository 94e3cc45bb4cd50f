"""The processors that code is made for: the K230's KPU, and its CPU."""
