import json
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import islice

import numpy as np
import pytest
from typer.testing import CliRunner

from compiler import compile_model
from compiler.errors import CompileError
from compiler.kit.constructs import CONSTRUCTS, modes
from compiler.kit.probes import OVERHEAD, probes
from compiler.kmodel import read_kmodel
from compiler.simulator import simulate_many
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.program import ENGINES
from compiler.targets.k230.online_cost.estimate import function_cycles
from compiler.timing_profile import ASSUMED, assuming
from service.board.folders import read_folder
from service.board.kit import read_result
from service.board.sample import stored
from service.cli import app
from tests.generators.layers import LAYERS, random_case
from tests.service.board.boards import Board
from tests.service.board.stand_ins import on_executor
from tests.targets.k230.builds import build
from tests.user_files import kpuforge
from tests.verdict import models

OTHER_BOARDS = [
    {"kpu_clock_hz": 600e6, "kpu_ddr_bytes_per_cycle": 5, "kpu_ddr_latency_cycles": 180, "kpu_step_cycles": 20}
    | {"kpu_mfu_elements_per_cycle": 4, "kpu_pdp0_taps_per_cycle": 1, "kpu_launch_seconds": 110e-6},
    {"kpu_clock_hz": 1e9, "kpu_ddr_bytes_per_cycle": 3.1, "kpu_ddr_latency_cycles": 40, "kpu_step_cycles": 5}
    | {"kpu_mfu_elements_per_cycle": 32, "kpu_pdp0_taps_per_cycle": 9, "kpu_ai2d_pixels_per_cycle": 0.4},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    kpuforge("board", "kit", cwd=(parent := tmp_path_factory.mktemp("kit")))
    return parent / "kit"


@pytest.fixture(scope="module")
def kit(folder):
    members = read_folder(folder, "kit.json", "a kit")
    return members, json.loads(members["kit.json"])


def kmodel_of(item, members):
    return members[f"{item['folder']}/model.kmodel"]


def made_up(kit, rates, **other_times):
    """The result of a board with these rates, whose clock is off by up to 0.5% on each probe."""
    (members, index), random = kit, np.random.default_rng(0)
    lines = [{"kit": index["mark"]}, *({"item": item["name"], "error": 0} for item in index["constructs"])]
    with assuming(rates):
        for probe in index["probes"]:
            code = [f.text for module in read_kmodel(kmodel_of(probe, members)).modules[1:] for f in module.functions]
            seconds = 30e-6 + sum(timing.seconds(timing.LAUNCH_CYCLES + function_cycles(text)) for text in code)
            seconds += sum(amount * rates[rate] for rate, amount in probe["cpu_work"].items())
            milliseconds = 1000 * seconds * random.uniform(0.995, 1.005)
            lines.append({"item": probe["name"], "ms": other_times.get(probe["name"], milliseconds)})
    return "\n".join(map(json.dumps, lines)).encode()


def test_it_holds_each_mode_that_the_back_end_emits_in_both_schedules(kit):
    members, index = kit
    emitted = set().union(*(modes(build(random_case(kind, 0, 3000)).kmodel) for kind in LAYERS))
    for schedule in "overlapped", "serial":
        items = [item for item in index["constructs"] if item["name"].endswith(schedule)]
        tried = set().union(*(modes(kmodel_of(item, members)) for item in items))
        assert {*emitted, *ENGINES} - tried - {"pu_forward_psum"} <= ({"ccr_set"} if schedule == "serial" else set())


def test_it_has_a_probe_for_each_rate(kit):
    assert {probe["name"] for probe in kit[1]["probes"]} >= {OVERHEAD, *ASSUMED}


def test_the_simulator_gives_what_it_expects(kit):
    members, index = kit
    jobs, wanted = [], []
    for item in index["constructs"][1::13]:
        own = {name.removeprefix(f"{item['folder']}/"): data for name, data in members.items()}
        sample = json.loads(own["sample.json"])
        jobs.append((own["model.kmodel"], [[stored(port, own) for port in sample["inputs"]]]))
        wanted.append(stored(sample["outputs"][0], own))
    for ((got,),), want in zip(simulate_many(jobs), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("changed", OTHER_BOARDS)
def test_the_reader_recovers_changed_rates(kit, changed):
    random = np.random.default_rng(len(changed) + changed["kpu_step_cycles"])
    rates = {rate: usual * random.uniform(0.4, 2.5) ** rate.startswith("cpu") for rate, usual in ASSUMED.items()}
    reading = read_result(kit[0], made_up(kit, rates | changed))
    assert reading.profile == pytest.approx(rates | changed, rel=0.1, abs=0) and not reading.has_failures


def test_a_time_that_no_rate_explains_is_left_out_and_the_profile_steers_a_compile(kit, folder, tmp_path):
    result = made_up(kit, {**ASSUMED, "kpu_launch_seconds": 1e-3}, kpu_mfu_elements_per_cycle=0.001)
    (tmp_path / "mailed.txt").write_bytes(b"\xef\xbb\xbf" + result.replace(b"\n", b"\r\n"))
    assert "no value explains" in kpuforge("board", "read", folder, "--result", "mailed.txt", cwd=tmp_path).stdout
    assert "kpu_mfu_elements_per_cycle" not in json.loads((tmp_path / "timing.json").read_text())

    job = models.detector()
    (tmp_path / "m.onnx").write_bytes(job.model)
    np.save(tmp_path / "x.npy", job.samples)
    words = "m.onnx", "--calibration", "x.npy", "--timing-profile", "timing.json", "--report", "r.json", "-o", "k"
    kpuforge("compile", *words, cwd=tmp_path)
    assert 1 < json.loads((tmp_path / "r.json").read_text())["estimate"]["latency_ms"] < 1.1


def test_a_profile_lasts_for_one_compile():
    job = models.detector()
    slow = {"kpu_mfu_elements_per_cycle": 0.7, "kpu_ddr_bytes_per_cycle": 1.5, "kpu_step_cycles": 12.5}
    before, slower, after = (job.compile(timing=rates) for rates in ({}, slow, {}))
    assert slower.report["estimate"]["kpu_ms"] > 2 * before.report["estimate"]["kpu_ms"]
    assert (after.kmodel, after.report["estimate"]) == (before.kmodel, before.report["estimate"])


@pytest.mark.parametrize(("rates", "cause"), [({"clock": 1}, "the rates are"), ({"kpu_clock_hz": 800}, "its unit")])
def test_a_bad_profile_is_refused(rates, cause):
    with pytest.raises(CompileError, match=cause):
        compile_model(models.detector().model, {"timing": rates})


def test_a_board_that_hangs_and_miscomputes_has_those_constructs_named(kit, folder, tmp_path):
    members, index = kit
    chosen = [item for item in index["constructs"] if item["name"].startswith(("curve,", "mean pool", "softmax"))]
    names = {kmodel_of(item, members): item["name"] for item in chosen}

    def faulty(kmodel, inputs):
        if names.get(kmodel) == "softmax, overlapped":
            raise KeyboardInterrupt
        return [y * (2 if "mean pool" in names.get(kmodel, "") else 1) for y in on_executor(kmodel, inputs)]

    board = Board(tmp_path, faulty)
    card = shutil.copytree(folder, board.path("/sdcard/kit"))
    (card / "kit.json").write_text(json.dumps(index | {"constructs": chosen, "probes": index["probes"][:3]}))
    assert "Done" not in board.run(card / "main.py")
    assert "3 items have not run" in kpuforge("board", "read", card, cwd=tmp_path, status=1).stdout
    assert "Done" in board.run(card / "main.py")

    said = kpuforge("board", "read", card, cwd=tmp_path, status=1).stdout
    failed = dict(line.removeprefix("FAILED ").split(": ", 1) for line in said.splitlines() if "FAILED" in line)
    assert failed.keys() == {"mean pool, serial", "mean pool, overlapped", "softmax, overlapped"}
    assert "hung" in failed["softmax, overlapped"] and "wrong" in failed["mean pool, serial"]
    assert "3 of 6 constructs work" in said and "--schedule serial" in said


def test_it_runs_over_the_serial_link(tmp_path, monkeypatch):
    monkeypatch.setattr("service.board.kit.CONSTRUCTS", {"curve": CONSTRUCTS["curve"]})
    monkeypatch.setattr("service.board.kit.probes", lambda: islice(probes(), 1))
    with Board(tmp_path).plugged_in() as device:
        done = CliRunner().invoke(app, ["board", "kit", str(tmp_path / "kit"), "--device", device])
    assert done.exit_code == 0 and "2 of 2 constructs work, 2 in every bit" in done.stdout
    assert '"ms": ' in (tmp_path / "kit/result.txt").read_text()


@pytest.mark.parametrize(("result", "cause"), [(b'{"kit": "0"}', "another kit"), (b"\xff[1]", "holds nothing")])
def test_a_result_of_something_else_is_refused(kit, result, cause):
    with pytest.raises(CompileError, match=cause):
        read_result(kit[0], result)


def test_a_thread_waits_for_another_threads_profile_to_end():
    def clock():
        with assuming({}):
            return timing.CLOCK_HZ

    with ThreadPoolExecutor(1) as pool:
        with assuming({"kpu_clock_hz": 1e8}):
            other = pool.submit(clock)
            assert not wait([other], timeout=0.1).done
        assert other.result() == ASSUMED["kpu_clock_hz"]
