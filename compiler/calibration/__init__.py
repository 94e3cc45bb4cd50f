"""Reads calibration data one sample at a time, and looks it over for mistakes."""

from compiler.calibration.detections import detection_warnings
from compiler.calibration.listings import Upload
from compiler.calibration.reader import Source
from compiler.calibration.samples import Samples, open_samples
from compiler.calibration.scaling import scaling_warnings
from compiler.calibration.scenes import scene_warnings
from compiler.calibration.state import state_pairs

__all__ = [
    "Samples",
    "Source",
    "Upload",
    "detection_warnings",
    "open_samples",
    "scaling_warnings",
    "scene_warnings",
    "state_pairs",
]
