"""A text on one interpreter of the vendor's simulator, which is fed its own rows. It runs in a child, with limits."""

import os
import pickle
import resource
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from compiler.llm.session import Session

SECONDS = 120


def simulator_environment():
    folders = {"PATH": [sysconfig.get_path("platlib"), os.environ["PATH"]], "PYTHONPATH": [Path(__file__).parents[2]]}
    return os.environ | {name: os.pathsep.join(map(str, paths)) for name, paths in folders.items()}


def feed_pieces(kmodel, run, pieces):
    """The logits after each piece, and the cache at the end."""
    session = Session(kmodel, run)
    return [list(session.feed(piece))[-1][0] for piece in pieces], session.cache


def on_one_interpreter(kmodel, pieces):
    with tempfile.TemporaryDirectory() as folder:
        job = pickle.dumps((kmodel, pieces))
        subprocess.run(
            [sys.executable, __file__], input=job, cwd=folder, env=simulator_environment(), timeout=SECONDS, check=True
        )
        return pickle.loads(Path(folder, "results").read_bytes())


def _main():
    import _nncase

    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    kmodel, pieces = pickle.load(sys.stdin.buffer)
    simulator = _nncase.Simulator()
    simulator.load_model(kmodel)

    def run(inputs):
        for index, array in enumerate(inputs):
            simulator.set_input_tensor(index, _nncase.RuntimeTensor.from_numpy(array))
        simulator.run()
        return [simulator.get_output_tensor(index).to_numpy().copy() for index in range(2)]

    Path("results").write_bytes(pickle.dumps(feed_pieces(kmodel, run, pieces)))


if __name__ == "__main__":
    _main()
