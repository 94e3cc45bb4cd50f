"""Models whose answer is known, and data sets on disk for them."""

import numpy as np
import onnx
from PIL import Image

from compiler import compile_model
from tests.oracle import onnx_model

SIDE, ANCHORS = 64, 84
PHOTO = 160, 80
"""Letterboxed, it fills the upper half of the frame at a scale of 0.4."""
CENTRED, CORNERS, LABEL = [20, 16, 16, 8], [12, 12, 28, 20], "0.3125 0.5 0.25 0.25"
"""One box: in the frame's pixels in two forms, and as a label."""
NAMES = "{0: 'cat', 1: 'dog'}"


def with_metadata(data, **entries):
    model = onnx.load_from_string(data)
    onnx.helper.set_model_props(model, entries)
    return model.SerializeToString()


def answering(*outputs, **metadata):
    """It gives these arrays for any photo."""
    body = " ".join(f"y{n} = Add(k{n}, nothing)" for n in range(len(outputs)))
    text = f"""g (float[1,3,{SIDE},{SIDE}] x) => ({", ".join(f"float[] y{n}" for n in range(len(outputs)))})
        <float tiny = {{1e-9}}> {{ mean = ReduceMean<keepdims=0>(x)  nothing = Mul(mean, tiny)  {body} }}"""
    return with_metadata(onnx_model(text, **{f"k{n}": np.float32(y) for n, y in enumerate(outputs)}), **metadata)


def table(*rows, count=ANCHORS):
    return np.pad(np.float32(rows), ((0, count - len(rows)), (0, 0)))[None]


def brightest_channel(**metadata):
    """A classifier whose classes are red, green and blue."""
    text = f"""g (float[1,3,{SIDE},{SIDE}] x) => (float[1,3] y) {{
        c = Conv(x, w)  p = GlobalAveragePool(c)  f = Flatten(p)  y = Softmax(f) }}"""
    return with_metadata(onnx_model(text, w=4 * np.eye(3, dtype="f")[..., None, None]), **metadata)


def write(root, files):
    """A value is text, a picture, or the colour of a plain photo."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        else:
            (Image.new("RGB", PHOTO, content) if isinstance(content, tuple) else content).save(path)
    return root


def ultralytics(root, label, described="names: [cat, dog]"):
    files = {"images/val/a.jpg": (9, 9, 9), "labels/val/a.txt": label, "images/train/b.jpg": (0, 0, 0)}
    return write(root, files | {"data.yaml": f"train: images/train\nval: images/val\n{described}\n"})


def scored(model, evaluation, **options):
    options = {"target": "cpu", "input_range": [0, 1]} | options
    return compile_model(model, options, evaluation=evaluation).report


def metrics(report, side="kmodel"):
    return {metric["name"]: round(metric[side], 3) for metric in report["evaluation"]["metrics"]}
