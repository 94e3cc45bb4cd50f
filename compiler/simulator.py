"""Runs kmodels on the vendor's simulator. A bad kmodel can crash or hang it, so each runs in a capped process."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from compiler.errors import CompileError
from compiler.executor.signature import checked_inputs
from compiler.kmodel import read_kmodel

MEMORY_BYTES = 8 << 30
"""Of address space: the KPU's simulator reserves far more than it touches."""
SECONDS_PER_SAMPLE = 300
HOW_TO_INSTALL = "In kpuforge's checkout, run `pip install '.[verify]'` (Linux x86-64 only)."

Samples: TypeAlias = Sequence[Sequence[np.ndarray]]
Outputs: TypeAlias = list[list[np.ndarray]]


class SimulationError(CompileError):
    """The kmodel refused an input, failed, or went over a limit."""


def is_installed() -> bool:
    return importlib.util.find_spec("_nncase") is not None


def simulate(kmodel: bytes, samples: Samples, seconds: int = SECONDS_PER_SAMPLE) -> Outputs:
    """The outputs for each sample. Consecutive samples of equal shapes share an interpreter. Raises CompileError."""
    (outcome,) = simulate_many([(kmodel, samples)], seconds)
    if isinstance(outcome, SimulationError):
        raise outcome
    return outcome


def simulate_many(
    jobs: Sequence[tuple[bytes, Samples]], seconds: int = SECONDS_PER_SAMPLE
) -> list[Outputs | SimulationError]:
    """Several kmodels for the price of one start-up. One that fails gives its error and spoils no other."""
    extension = importlib.util.find_spec("_nncase")
    if not extension or not extension.origin:
        raise CompileError(f"The vendor's simulator is not installed. {HOW_TO_INSTALL}", fix={"verify": False})
    checked = []
    for kmodel, samples in jobs:
        inputs = read_kmodel(kmodel).inputs
        checked.append((kmodel, [checked_inputs(sample, inputs) for sample in samples]))
    # Each KPU call starts a program that lies beside the extension, and writes into the working directory.
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(extension.origin).parent), os.environ.get("PATH", os.defpath)]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }
    with tempfile.TemporaryDirectory(prefix="kpuforge-simulator-") as folder:
        command = [sys.executable, "-m", "kpuforge._child", "compiler.simulator", str(seconds)]
        child = subprocess.run(command, input=pickle.dumps(checked), cwd=folder, env=environment, capture_output=True)
    if child.returncode:
        raise SimulationError(f"The simulator did not start: {_last_words(child.stderr)}")
    return [SimulationError(o) if isinstance(o, str) else o for o in pickle.loads(child.stdout)]


def _last_words(output: bytes) -> str:
    return " ".join(output[-1000:].decode(errors="replace").strip().splitlines()[-3:])


def _run(kmodel: bytes, samples: Samples, seconds: int) -> Outputs:
    import _nncase

    outputs, shapes = [], None
    for sample in samples:
        signal.alarm(seconds)
        # A board keeps one interpreter for all frames. But a used one insists on the output shapes of its first run.
        if shapes != (shapes := [array.shape for array in sample]):
            simulator = _nncase.Simulator()
            simulator.load_model(kmodel)
        for index, array in enumerate(sample):
            simulator.set_input_tensor(index, _nncase.RuntimeTensor.from_numpy(array))
        simulator.run()
        outputs.append([simulator.get_output_tensor(i).to_numpy().copy() for i in range(simulator.outputs_size)])
    return outputs


def _run_forked(kmodel: bytes, samples: Samples, seconds: int) -> Outputs | str:
    """The outputs, or what went wrong."""
    import resource

    log, results = Path("log"), Path("results")
    if not (pid := os.fork()):
        status = 1
        try:
            os.setpgid(0, 0)
            with log.open("wb") as file:
                os.dup2(file.fileno(), 1)
                os.dup2(file.fileno(), 2)
            limits = {resource.RLIMIT_AS: MEMORY_BYTES, resource.RLIMIT_CPU: seconds * (len(samples) + 1)}
            for kind, limit in (limits | {resource.RLIMIT_CORE: 0}).items():
                with suppress(ValueError):  # a lower limit is already in force
                    resource.setrlimit(kind, (limit, limit))
            results.write_bytes(pickle.dumps(_run(kmodel, samples, seconds)))
            status = 0
        except Exception as error:
            ctypes.CDLL(None).fflush(None)  # a failed `require` has printed its message through C's buffer
            os.write(2, f"({error})".encode())
        finally:
            os._exit(status)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code == 0:
        return pickle.loads(results.read_bytes())
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)  # the KPU's simulator may be left behind
    if code == -signal.SIGALRM:
        return f"The simulator was stopped after {seconds} s on one sample."
    what = f"crashed ({signal.strsignal(-code)})" if code < 0 else "stopped"
    return f"The kmodel {what} on the simulator. {_last_words(log.read_bytes())}".strip()


if __name__ == "__main__":
    importlib.import_module("_nncase")  # once, for every fork
    outcomes = [_run_forked(kmodel, samples, int(sys.argv[1])) for kmodel, samples in pickle.load(sys.stdin.buffer)]
    sys.stdout.buffer.write(pickle.dumps(outcomes))
