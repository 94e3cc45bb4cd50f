"""What a first compile starts from: an example model."""
