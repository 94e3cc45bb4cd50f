"""MicroPython for a CanMV K230. It follows CanMV's source, but it has not run on a board."""
