"""Where each tensor lives, which layers run together, and in what order."""
