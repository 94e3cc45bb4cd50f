"""Preprocessing and postprocessing, built into the graph."""
