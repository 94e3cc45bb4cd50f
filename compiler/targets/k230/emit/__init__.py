"""From tasks to machine code."""
