"""Runs each item of the kit. A line goes to the card before each and after it, so a hang names the item at fault."""

import json
import os

import nncase_runtime as nn

from . import check, files

ROUNDS = 3
"""A race between units need not show on the first run."""
PROBE_RUNS = 51


def run(folder: str) -> None:
    kit = files.read_json(folder + "kit.json")
    begun = items_begun(folder, kit["mark"])
    note(folder, {"kit": kit["mark"], "runtime": nn.version(), "board": " ".join(os.uname())})
    items = kit["constructs"] + kit["probes"]
    for number, item in enumerate(items):
        name = item["name"]
        if name in begun:
            continue
        print("%d of %d: %s" % (number + 1, len(items), name))
        note(folder, {"item": name})
        try:
            result = measure(folder + item["folder"] + "/", item)
        except Exception as error:
            result = {"raised": repr(error)}
        result["item"] = name
        note(folder, result)
        check.release()
    print("Done. The result is in", folder + "result.txt")


def measure(folder: str, item: dict) -> dict:
    if "inputs" in item:
        return {"ms": check.time_alone(folder, item["inputs"], PROBE_RUNS)}
    sample, kpu, errors = files.read_json(folder + "sample.json"), nn.kpu(), []
    kpu.load_kmodel(folder + "model.kmodel")
    for run in [sample, sample["second"]] * ROUNDS:
        errors += check.compare(kpu, folder, run)
    return {"error": max(error if error < 1e9 else 1e9 for error in errors)}  # JSON has no NaN


def items_begun(folder: str, mark: str) -> set:
    """The file may also hold the lines of another kit that was in this folder."""
    names, kit = set(), None
    if "result.txt" in os.listdir(folder[:-1]):
        with open(folder + "result.txt") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                except ValueError:  # cut short by a reset
                    continue
                kit = entry.get("kit", kit)
                if kit == mark:
                    names.add(entry.get("item"))
    return names


def note(folder: str, entry: dict) -> None:
    with open(folder + "result.txt", "a") as file:
        file.write("\n" + json.dumps(entry))
