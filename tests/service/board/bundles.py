"""Bundles of small models."""

import io
import zipfile

import numpy as np

from compiler import compile_model
from service.bundle import build_bundle
from tests.user_files import FRAMES


def bundled(result):
    return build_bundle(result.kmodel, result.report, {}, None, result.sample_npz())


def for_frames(model, **options):
    """In float, so that the answers are exact."""
    return bundled(compile_model(model, {"target": "cpu"} | FRAMES | options))


def member(bundle, name):
    return zipfile.ZipFile(io.BytesIO(bundle)).read(name)


def stored(bundle, name):
    return np.frombuffer(member(bundle, f"sample/{name}.bin"), np.float32)
