"""Runs a kmodel on its samples, compares its outputs with the expected ones, and times it."""

import gc
import time

import nncase_runtime as nn
import ulab.numpy as np

from . import files

MOST_RUNS, ENOUGH_MS = 20, 3000
TOLERANCE = 0.05
MASK = 1e15  # Larger values stand for infinity, and their squares would overflow.


def comparable(values: np.ndarray, tensor: dict) -> np.ndarray:
    values = np.array(values, dtype=np.float) - tensor.get("zero_point", 0)
    if "row_axis" in tensor:  # rows with nearly equal scores may swap, so each column is put in its own order
        values.sort(axis=tensor["row_axis"])
    return values.flatten()


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """In ulab, a selection of nothing is None."""
    if want is None:
        return 0
    if want[want != want] is not None:  # a NaN, which no tolerance may pass
        return float("nan")
    real = abs(want) < MASK
    got, want = got[real], want[real]
    if want is None:
        return 0
    miss = got - want
    return (np.dot(miss, miss) / (np.dot(want, want) or 1)) ** 0.5


def errors_by_part(folder: str, output: np.ndarray, tensor: dict) -> list:
    """Measured as a whole, a detector's boxes would drown its scores."""
    got, want = comparable(output, tensor), comparable(files.values(folder, tensor), tensor)
    if "parts" not in tensor:
        return [relative_error(got, want)]
    parts = files.load(folder + tensor["parts_file"], "uint8")
    return [relative_error(got[parts == part], want[parts == part]) for part in range(tensor["parts"])]


def feed(kpu: nn.kpu, tensors: list) -> list:
    """Keep the result, or the collector takes the tensors."""
    for index, tensor in enumerate(tensors):
        kpu.set_input_tensor(index, tensor)
    return tensors


def compare(kpu: nn.kpu, folder: str, run: dict, title: str = "") -> list:
    """The error of each part of each output. With a title, it prints them."""
    run["fed"] = feed(kpu, [files.tensor(folder, port, files.values(folder, port)) for port in run["inputs"]])
    kpu.run()
    errors = []
    for index, port in enumerate(run["outputs"]):
        if files.fits_ulab(port):
            found = errors_by_part(folder, kpu.get_output_tensor(index).to_numpy(), port)
            errors += found
            note = "relative error by part " + str(found)
        else:
            note = "skipped: MicroPython cannot hold " + port["dtype"] + str(port["shape"])
        if title:
            print(title, repr(port["name"]), note)
        gc.collect()
    return errors


def milliseconds(kpu: nn.kpu, most_runs: int = MOST_RUNS) -> float:
    """The median, which an interrupt does not move. The kmodel must have run once."""
    times: list = []
    while len(times) < most_runs and sum(times) < ENOUGH_MS:
        start = time.ticks_us()
        kpu.run()
        times.append(time.ticks_diff(time.ticks_us(), start) / 1000)
    return sorted(times)[len(times) // 2]


def time_alone(folder: str, inputs: list, most_runs: int = MOST_RUNS) -> float:
    """The time of a folder's kmodel on inputs of ones. The KPU takes as long whatever the values are."""
    release()
    kpu = nn.kpu()
    kpu.load_kmodel(folder + "model.kmodel")
    fed = feed(kpu, [files.tensor(folder, port, files.filled(port, 1)) for port in inputs])
    kpu.run()
    result = milliseconds(kpu, most_runs)
    del fed
    return result


def release() -> None:
    gc.collect()
    nn.shrink_memory_pool()


def check(folder: str) -> str:
    try:
        return verdict(folder, files.read_json(folder + "sample.json"))
    finally:
        release()


def verdict(folder: str, sample: dict) -> str:
    print("nncase runtime", nn.version())
    kpu = nn.kpu()
    kpu.load_kmodel(folder + "model.kmodel")
    if not sample["outputs"] or not all(files.fits_ulab(port) or "adapter" in port for port in sample["inputs"]):
        return "NOT CHECKED: the model loads, but there is no sample that MicroPython can feed it."

    first = compare(kpu, folder, sample, "first input:")
    second = compare(kpu, folder, sample["second"], "second input:") if "second" in sample else []
    shapes = [port["shape"] for port in sample["inputs"]]
    print("measured %.2f ms a run; estimated %.2f ms, for" % (milliseconds(kpu), sample["estimated_ms"]), shapes)
    if not first:
        return "NOT CHECKED: the model runs, but MicroPython cannot read its outputs."
    if not all(error <= TOLERANCE for error in first):
        return 'FAIL: compile again with the option "schedule": "serial", and compare.'
    if not all(error <= TOLERANCE for error in second):
        return "FAIL: only the first frame is right. Please report it, with the runtime's version."
    return "PASS"
