"""Reads calibration data: arrays and photos, from files, folders and zips, one sample at a time."""

from compiler.calibration.samples import Samples, Source, open_samples

__all__ = ["Samples", "Source", "open_samples"]
