import os
import subprocess
import sys
from pathlib import Path


def test_fresh_processes_give_the_same_bytes_whatever_the_hash_seed_and_threads():
    runs = [
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.replay", "--graphs", "8"],
            cwd=Path(__file__).parent.parent,
            env=os.environ | {"PYTHONHASHSEED": str(number), "OPENBLAS_NUM_THREADS": str(number)},
            stdout=subprocess.PIPE,
        )
        for number in (1, 2)
    ]
    first, second = (run.communicate()[0].splitlines() for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert first == second and len({line.split()[0] for line in first}) == 16
