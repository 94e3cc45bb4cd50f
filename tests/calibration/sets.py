"""Opens calibration data for a model that only has inputs."""

import io
import zipfile

import numpy as np
from PIL import Image

from compiler.calibration import open_samples
from compiler.ir.graph import Graph
from compiler.ir.ops import make
from compiler.ir.types import TensorType
from compiler.options import CompileOptions
from compiler.preprocess.steps import preprocess


def model(dtype="float32", **shapes):
    inputs = tuple(make("input", name=n, type=TensorType(np.dtype(dtype), s)).named(n) for n, s in shapes.items())
    return Graph(inputs, inputs, tuple(shapes))


def opened(sources, graph, layout="NCHW", **values):
    options = CompileOptions(**values)
    return open_samples(sources, preprocess(graph, options, layout)[0], options, layout)


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def written(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def scene(seed, size=(24, 16)):
    """A photo that differs from every other seed's."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def waves(count, *shape):
    """Smooth samples that all differ, as real ones do."""
    phases = np.arange(count).reshape(-1, *[1] * len(shape))
    return np.sin(np.indices(shape).sum(0) / 5 + phases).astype(np.float32)
