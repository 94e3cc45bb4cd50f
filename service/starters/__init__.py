"""What a first compile starts from: presets of options, and an example model."""
