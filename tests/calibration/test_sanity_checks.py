import numpy as np
import pytest

from tests.calibration.sets import model, opened, waves

SHAPE = (1, 3, 16, 16)
REAL = waves(6, *SHAPE)
rng = np.random.default_rng(1)
BYTES = {"preprocess": True, "input_type": "uint8", "input_range": [0, 1]}


def warnings_for(data, **options):
    return opened([data], model(x=data.shape[1:]), **options).warnings


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (rng.normal(size=(6, *SHAPE)), {}, "looks like random noise"),
        (rng.random((6, *SHAPE)) + np.array([1, 5, 9])[:, None, None], {}, "looks like random noise"),
        (rng.integers(0, 256, (6, *SHAPE)), BYTES, "looks like random noise"),
        (REAL[[0] * 6], {}, "all alike"),
        (np.zeros((6, *SHAPE)), {}, "all alike"),
        (REAL[:1], {}, "only one"),
        (REAL * 100, {"preprocess": True, "input_range": [-1, 1]}, "outside input_range"),
        (REAL * 3, {"input_range": [0, 1], "mean": [0.5], "std": [0.5]}, "after mean and std (-1 to 1)"),
        (np.abs(REAL), {"preprocess": True, "input_range": [0, 255]}, "a small part of input_range"),
        ((REAL > 0).astype(np.uint8), BYTES, "not normalised ones"),
        ((REAL * 100 + 100).astype(np.uint8), {}, "is uint8, but that input takes floats"),
    ],
)
def test_doubtful_data_gets_one_warning(data, options, cause):
    (warning,) = warnings_for(data, **options)
    assert cause in warning


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (REAL, {"input_range": [0, 255], "mean": [127.5], "std": [127.5]}),
        (REAL + rng.normal(0, 0.2, REAL.shape), {}),
        (rng.normal(size=(6, 1, 512)) + rng.normal(size=512), {}),  # embeddings: unordered, with a mean in common
    ],
)
def test_sound_data_gets_none(data, options):
    assert warnings_for(data, **options) == []


def test_token_ids_and_a_constant_mask_are_sound():
    sample = {"ids": rng.integers(0, 9999, (6, 300)), "mask": np.ones((6, 300))}
    assert opened([sample], model("int64", ids=(1, 300), mask=(1, 300))).warnings == []
