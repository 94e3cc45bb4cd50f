"""Runs the model for a few steps on a CanMV K230. Put your own data in `read`, and your own use of it in `use`."""

from locate import FOLDER

import gc

import nncase_runtime as nn

from kpuforge_board import files

STEPS = 3


def read(port: dict) -> object:
    """An input's values for this step, as a ulab array."""
    return files.values(FOLDER, port)


def use(step: int, port: dict, values: object) -> None:
    print("step", step, repr(port["name"]), port["shape"], "begins with", values.flatten()[:4].tolist())


def main() -> None:
    sample = files.read_json(FOLDER + "sample.json")
    state = files.read_json(FOLDER + "settings.json")["state"]
    if not sample["outputs"]:
        raise ValueError("This bundle has no sample to take the inputs' shapes from. Compile the model again.")
    inputs, outputs = sample["inputs"], sample["outputs"]
    kpu = nn.kpu()
    kpu.load_kmodel(FOLDER + "model.kmodel")
    fed = {}  # by position; this also keeps the tensors from the collector
    for pair in state:
        port = inputs[pair["input"]]
        if len(port["shape"]) > files.MOST_AXES:
            raise ValueError("MicroPython cannot copy a state of over 4 axes. Use the example in linux/.")
        fed[pair["input"]] = files.tensor(FOLDER, port, files.filled(port, pair["initial"]))
    for step in range(STEPS):
        for index, port in enumerate(inputs):
            if not any(pair["input"] == index for pair in state):
                fed[index] = files.tensor(FOLDER, port, read(port))
            kpu.set_input_tensor(index, fed[index])
        kpu.run()
        for index, port in enumerate(outputs):
            if files.fits_ulab(port) and not any(pair["output"] == index for pair in state):
                use(step, port, kpu.get_output_tensor(index).to_numpy())
        for pair in state:  # copied, since the next run writes to the same output
            fed[pair["input"]] = nn.from_numpy(kpu.get_output_tensor(pair["output"]).to_numpy())
        gc.collect()
    print("Ran", STEPS, "steps.")


main()
