"""From float layers to integer ones: each tensor's format, and where int16 is worth its time."""
