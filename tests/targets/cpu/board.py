"""The vendor's simulator used as a board uses its runtime: one interpreter for every frame."""

import pickle
import subprocess
import sys

SECONDS, MEMORY_BYTES = 60, 8 << 30

_CHILD = f"""
import pickle, resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY_BYTES}, {MEMORY_BYTES}))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import _nncase
results = []
for kmodel, frames in pickle.load(sys.stdin.buffer):
    simulator = _nncase.Simulator()
    simulator.load_model(kmodel)
    for frame in frames:
        for index, array in enumerate(frame):
            simulator.set_input_tensor(index, _nncase.RuntimeTensor.from_numpy(array))
        simulator.run()
    results.append([simulator.get_output_tensor(i).to_numpy().copy() for i in range(simulator.outputs_size)])
sys.stdout.buffer.write(pickle.dumps(results))
"""


def last_frames(jobs):
    """For each (kmodel of CPU code, frames), the outputs after the last frame."""
    command = [sys.executable, "-c", _CHILD]
    child = subprocess.run(command, input=pickle.dumps(jobs), capture_output=True, timeout=SECONDS, check=True)
    return pickle.loads(child.stdout)
