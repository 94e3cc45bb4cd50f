"""Load the kmodel on a CanMV K230, compare its outputs with the expected ones, and time it.

This is MicroPython. Its calls were checked against CanMV's source, but it has not run on a board.
"""

# ruff: noqa: PTH123
import gc
import json

import nncase_runtime as nn
import ulab.numpy as np
import utime

FOLDER = "/sdcard/bundle/"
RUNS = 20
TOLERANCE = 0.05
# All that ulab's arrays hold; they also have at most four axes.
DTYPES = {"float32": np.float, "uint8": np.uint8, "int8": np.int8, "uint16": np.uint16, "int16": np.int16}


def fits_ulab(tensor: dict) -> bool:
    return tensor["dtype"] in DTYPES and 1 <= len(tensor["shape"]) <= 4


def load(tensor: dict) -> np.ndarray:
    with open(FOLDER + tensor["file"], "rb") as file:
        return np.frombuffer(file.read(), dtype=DTYPES[tensor["dtype"]]).reshape(tuple(tensor["shape"]))


def relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    want = np.array(expected.flatten(), dtype=np.float)
    miss = np.array(got.flatten(), dtype=np.float) - want
    return (np.dot(miss, miss) / (np.dot(want, want) or 1)) ** 0.5


def check() -> str:
    with open(FOLDER + "sample.json") as file:
        sample = json.load(file)
    print("nncase runtime", nn.version())
    kpu = nn.kpu()
    kpu.load_kmodel(FOLDER + "model.kmodel")
    if not sample["outputs"] or not all(fits_ulab(tensor) for tensor in sample["inputs"]):
        return "NOT CHECKED: the model loads, but there is no sample that MicroPython can feed it."

    inputs = [nn.from_numpy(load(tensor)) for tensor in sample["inputs"]]
    for index, tensor in enumerate(inputs):
        kpu.set_input_tensor(index, tensor)
    kpu.run()
    errors = []
    for index, tensor in enumerate(sample["outputs"]):
        if fits_ulab(tensor):
            errors.append(relative_error(kpu.get_output_tensor(index).to_numpy(), load(tensor)))
            print(tensor["name"], "relative error", errors[-1])
        else:
            print(tensor["name"], "skipped: MicroPython cannot hold", tensor["dtype"], tensor["shape"])
        gc.collect()

    start = utime.ticks_us()
    for _ in range(RUNS):
        kpu.run()
    milliseconds = utime.ticks_diff(utime.ticks_us(), start) / RUNS / 1000
    print("measured", round(milliseconds, 2), "ms a run; estimated", round(sample["estimated_ms"], 2), "ms")
    if not errors:
        return "NOT CHECKED: the model runs, but MicroPython cannot read its outputs."
    if all(error <= TOLERANCE for error in errors):
        return "PASS"
    return 'FAIL: compile again with the option "schedule": "serial", and compare.'


print(check())
gc.collect()
nn.shrink_memory_pool()
