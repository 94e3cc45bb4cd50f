"""Builders of ops that take several nodes."""
