"""The kit as a folder for a board, and what the board's result.txt says when it comes back."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

from pydantic import BaseModel, Field, ValidationError

from compiler.errors import CompileError
from compiler.kit.constructs import CONSTRUCTS, SCHEDULES, modes
from compiler.kit.fitting import Timed, fit
from compiler.kit.probes import OVERHEAD, WHOLE_NETWORK, Probe, probes
from compiler.timing_profile import ASSUMED
from service.board.sample import sample_files
from service.board.scripts import Members, as_json, mark_of, runnable, timed_inputs

INDEX, RESULT = "kit.json", "result.txt"
TOLERANCE = 0.01
"""The executor expects every bit. An error below this is rounding that differs, and is not a failure."""
MOST_SUSPECTS = 4
README = """\
kpuforge's test kit for a CanMV K230 board (firmware 1.3 or later)

It runs tiny models that try each part of the KPU, and times some others. It uses
no camera, and writes only result.txt, in this folder. It has not run on a board.

1. Copy this folder to the SD card.
2. Open main.py in the CanMV IDE, and run it until it prints "Done". If the board
   hangs, reset it and run main.py again: it goes on after the item that hung.
3. Copy the folder back, and run: kpuforge board read FOLDER
   Or send result.txt to whoever gave you the kit.
"""


class _Construct(BaseModel):
    name: str
    folder: str


class _Probe(_Construct):
    inputs: list[dict[str, object]]
    cpu_work: dict[str, float]
    repeats: int = Field(ge=1)


class _Index(BaseModel):
    mark: str
    version: str
    constructs: list[_Construct]
    probes: list[_Probe]


class _Line(BaseModel):
    """Of result.txt. One with a kit begins a run, and one with only an item begins that item."""

    kit: str | None = None
    board: str = ""
    runtime: str = ""
    item: str | None = None
    error: float | None = None
    ms: float | None = None
    raised: str | None = None


@dataclass(frozen=True)
class Reading:
    lines: list[str]
    profile: dict[str, float]
    has_failures: bool


def kit_members(on_progress: Callable[[str, float], None]) -> Members:
    members, index = Members(), _Index(mark="", version=version("kpuforge"), constructs=[], probes=[])

    def add(files: Members) -> str:
        folder = f"items/{len(index.constructs) + len(index.probes)}"
        members.update({f"{folder}/{name}": content for name, content in files.items()})
        return folder

    for schedule in reversed(SCHEDULES):  # the safer first
        for name, layers in CONSTRUCTS.items():
            on_progress("constructs", len(index.constructs) / (len(SCHEDULES) + 1) / len(CONSTRUCTS))
            result = layers.compiled(schedule)
            sample, files = sample_files(result.report, result.sample_npz())
            folder = add(files | {"model.kmodel": result.kmodel, "sample.json": as_json(sample)})
            index.constructs.append(_Construct(name=f"{name}, {schedule}", folder=folder))
    for probe in probes():
        inputs, files = timed_inputs(probe.kmodel)
        work, folder = dict(probe.cpu_work), add(files)
        index.probes.append(_Probe(name=probe.name, folder=folder, inputs=inputs, cpu_work=work, repeats=probe.repeats))
    index.mark = mark_of(members)
    described = {INDEX: as_json(index.model_dump()), "README.txt": README.encode()}
    return members | described | runnable({"main.py": "run_kit.py"}, index.mark)


def read_result(members: Members, result: bytes) -> Reading:
    """Raises CompileError."""
    try:
        index = _Index.model_validate_json(members[INDEX].decode("utf-8-sig"))
        kmodels = {item.name: members[f"{item.folder}/model.kmodel"] for item in (*index.constructs, *index.probes)}
    except (ValueError, KeyError):
        raise CompileError("The kit's folder is damaged or incomplete. Copy all of it back from the card.") from None
    if any(rate not in ASSUMED for probe in index.probes for rate in probe.cpu_work):
        raise CompileError(f"The kit has rates that this version lacks. Read it with kpuforge {index.version}.")
    start, outcomes = _outcomes(result, index.mark)
    failures = {name: why for name in kmodels if name in outcomes and (why := _failure(outcomes[name]))}
    worked = [item.name for item in index.constructs if item.name in outcomes and item.name not in failures]
    inexact = [name for name in worked if outcomes[name].error]
    lines = [f"{start.board}, with nncase runtime {start.runtime}"]
    lines.append(
        f"{len(worked)} of {len(index.constructs)} constructs work, {len(worked) - len(inexact)} in every bit."
    )
    if unrun := len(kmodels.keys() - outcomes.keys()):
        lines.append(f"{unrun} items have not run. Run the kit's main.py again: it goes on where it stopped.")
    proven = set[str]().union(*(modes(kmodels[name]) for name in worked)) if failures else set()
    for name, why in failures.items():
        suspects = sorted(modes(kmodels[name]) - proven)[:MOST_SUSPECTS]
        lines.append(f"FAILED {name}: {why}." + f" Nothing that works uses: {'; '.join(suspects)}." * bool(suspects))
    if any(name.replace(", overlapped", ", serial") in worked for name in failures):
        lines.append("Some work only when serial: on this board, compile with --schedule serial.")
    lines += [f"inexact {name}: error {outcomes[name].error:.2g}" for name in inexact]

    timed = [Probe(p.name, kmodels[p.name], p.cpu_work, p.repeats) for p in index.probes]
    seconds = {name: line.ms / 1000 for name, line in outcomes.items() if line.ms and name not in failures}
    profile, about_rates = _rates(timed, seconds)
    return Reading(lines + about_rates, profile, bool(failures))


def _outcomes(result: bytes, mark: str) -> tuple[_Line, dict[str, _Line]]:
    """The line that began a run of this kit, and each item's last."""
    start, kit, outcomes = None, None, dict[str, _Line]()
    for text in result.decode("utf-8-sig", errors="replace").replace("\xa0", " ").splitlines():  # as mail has it
        with suppress(ValidationError):  # a reset may cut a line short
            line = _Line.model_validate_json(text)
            if (kit := line.kit or kit) == mark:
                start = line if line.kit else start
                outcomes |= {line.item: line} if line.item else {}
    if start is None:
        whose = "comes from another kit" if kit else "holds nothing that the kit wrote"
        raise CompileError(f"The result {whose}. Give the {RESULT} that this kit's main.py wrote, unchanged.")
    return start, outcomes


def _failure(line: _Line) -> str:
    if line.raised is not None:
        return f"it raised {line.raised}"
    if line.ms is not None:
        return "" if 0 < line.ms < math.inf else f"it took {line.ms} ms"
    if line.error is None:
        return "the board hung, crashed or was stopped"
    return "" if line.error <= TOLERANCE else f"its result is wrong, with an error of {line.error:.3g}"


def _rates(timed: list[Probe], seconds: dict[str, float]) -> tuple[dict[str, float], list[str]]:
    if unrun := sum(probe.name not in seconds for probe in timed if probe.name in (OVERHEAD, "kpu_clock_hz")):
        return {}, [f"There is no timing profile, as {unrun} of the probes that all others build on gave no time."]
    found = fit(timed, seconds)
    profile = {rate: value for rate, value in found.profile.items() if rate != OVERHEAD}
    lines = ["", f"{'rate':<28}{'assumed':>10}{'measured':>10}"]
    for rate, usual in ASSUMED.items():
        lacking = "  no value explains its probe's time" if rate in found.unexplained else "  its probe gave no time"
        lines.append(f"{rate:<28}{usual:>10.4g}" + (f"{profile[rate]:>10.4g}" if rate in profile else lacking))
    for probe in (probe for probe in timed if probe.name == WHOLE_NETWORK and probe.name in seconds):
        before, after = (1000 * Timed(probe).seconds(rates) for rates in ({}, found.profile))
        lines.append(
            f"\nA small network took {1000 * seconds[probe.name]:.3f} ms. The model gives {before:.3f} ms by the "
            f"assumed rates, and {after:.3f} ms by the measured ones."
        )
    return profile, lines
