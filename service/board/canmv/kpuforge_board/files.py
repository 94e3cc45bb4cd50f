"""From a bundle's files to arrays and tensors.

MicroPython's arrays, which are ulab's, have few types and at most four axes. An input that they cannot hold comes with
an adapter: a tiny kmodel that makes it from a flat array of floats.
"""

import json

import nncase_runtime as nn
import ulab.numpy as np

DTYPES = {"float32": np.float, "uint8": np.uint8, "int8": np.int8, "uint16": np.uint16, "int16": np.int16}
MOST_AXES = 4


def read_json(path: str) -> dict:
    with open(path) as file:
        text = file.read()
    try:
        return json.loads(text.lstrip("\ufeff"))
    except ValueError:
        raise ValueError(path + " is not valid JSON. Look for a missing quote or a comma too many.")


def fits_ulab(port: dict) -> bool:
    return port["dtype"] in DTYPES and 1 <= len(port["shape"]) <= MOST_AXES


def load(path: str, dtype: str) -> np.ndarray:
    with open(path, "rb") as file:
        return np.frombuffer(file.read(), dtype=DTYPES[dtype])


def values(folder: str, port: dict) -> np.ndarray:
    """Those of the sample."""
    if "adapter" in port:
        return load(folder + port["floats_file"], "float32")
    return load(folder + port["file"], port["dtype"]).reshape(tuple(port["shape"]))


def filled(port: dict, value: float) -> np.ndarray:
    if "adapter" not in port:
        return np.full(tuple(port["shape"]), value, dtype=DTYPES[port["dtype"]])
    count = 1
    for size in port["shape"]:
        count *= size
    return np.full((count,), value, dtype=np.float)


def tensor(folder: str, port: dict, array: np.ndarray) -> object:
    if "adapter" not in port:
        return nn.from_numpy(array)
    adapter, floats = nn.kpu(), nn.from_numpy(array.flatten())  # a used interpreter would overwrite its last result
    adapter.load_kmodel(folder + port["adapter"])
    adapter.set_input_tensor(0, floats)
    adapter.run()
    return adapter.get_output_tensor(0)
