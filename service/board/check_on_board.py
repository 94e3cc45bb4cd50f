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
MASK = 1e15  # Larger values stand for infinity, and their squares would overflow.
# All that ulab's arrays hold; they also have at most four axes.
DTYPES = {"float32": np.float, "uint8": np.uint8, "int8": np.int8, "uint16": np.uint16, "int16": np.int16}


def fits_ulab(tensor: dict) -> bool:
    return tensor["dtype"] in DTYPES and 1 <= len(tensor["shape"]) <= 4


def load(file: str, dtype: str) -> np.ndarray:
    with open(FOLDER + file, "rb") as opened:
        return np.frombuffer(opened.read(), dtype=DTYPES[dtype])


def stored(tensor: dict) -> np.ndarray:
    return load(tensor["file"], tensor["dtype"]).reshape(tuple(tensor["shape"]))


def comparable(values: np.ndarray, tensor: dict) -> np.ndarray:
    values = np.array(values, dtype=np.float) - tensor.get("zero_point", 0)
    if "row_axis" in tensor:  # rows with nearly equal scores may swap, so each column is put in its own order
        values.sort(axis=tensor["row_axis"])
    return values.flatten()


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    if len(want[want != want]):  # a NaN, which no tolerance may pass
        return float("nan")
    real = abs(want) < MASK
    got, want = got[real], want[real]
    if not len(want):
        return 0
    miss = got - want
    return (np.dot(miss, miss) / (np.dot(want, want) or 1)) ** 0.5


def errors_by_part(output: np.ndarray, tensor: dict) -> list:
    """Measured as a whole, a detector's boxes would drown its scores."""
    got, want = comparable(output, tensor), comparable(stored(tensor), tensor)
    if "parts" not in tensor:
        return [relative_error(got, want)]
    parts = load(tensor["parts_file"], "uint8")
    return [relative_error(got[parts == part], want[parts == part]) for part in range(tensor["parts"])]


def compare(kpu: nn.kpu, run: dict, title: str) -> list:
    run["fed"] = [nn.from_numpy(stored(tensor)) for tensor in run["inputs"]]  # kept from the collector
    for index, tensor in enumerate(run["fed"]):
        kpu.set_input_tensor(index, tensor)
    kpu.run()
    errors = []
    for index, tensor in enumerate(run["outputs"]):
        if fits_ulab(tensor):
            found = errors_by_part(kpu.get_output_tensor(index).to_numpy(), tensor)
            print(title, tensor["name"], "relative error by part", found)
            errors += found
        else:
            print(title, tensor["name"], "skipped: MicroPython cannot hold", tensor["dtype"], tensor["shape"])
        gc.collect()
    return errors


def check() -> str:
    with open(FOLDER + "sample.json") as file:
        sample = json.load(file)
    print("nncase runtime", nn.version())
    kpu = nn.kpu()
    kpu.load_kmodel(FOLDER + "model.kmodel")
    if not sample["outputs"] or not all(fits_ulab(tensor) for tensor in sample["inputs"]):
        return "NOT CHECKED: the model loads, but there is no sample that MicroPython can feed it."

    first = compare(kpu, sample, "first input:")
    second = compare(kpu, sample["second"], "second input:") if "second" in sample else []
    start = utime.ticks_us()
    for _ in range(RUNS):
        kpu.run()
    milliseconds = utime.ticks_diff(utime.ticks_us(), start) / RUNS / 1000
    shapes = [tensor["shape"] for tensor in sample["inputs"]]
    print(
        "measured", round(milliseconds, 2), "ms a run; estimated", round(sample["estimated_ms"], 2), "ms, for", shapes
    )
    if not first:
        return "NOT CHECKED: the model runs, but MicroPython cannot read its outputs."
    if not all(error <= TOLERANCE for error in first):
        return 'FAIL: compile again with the option "schedule": "serial", and compare.'
    if not all(error <= TOLERANCE for error in second):
        return "FAIL: only the first frame is right. Please report it, with the runtime's version."
    return "PASS"


print(check())
gc.collect()
nn.shrink_memory_pool()
