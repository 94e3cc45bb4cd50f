"""Each step of the compiler is broken in turn. The verdict must notice, whichever step it is."""

import numpy as np
import pytest

from compiler.buckets.bucket import Bucket
from compiler.importers.onnx.call import BUILDERS
from compiler.optimise import fusion
from compiler.targets.cpu.kernels import arithmetic
from compiler.targets.k230.emit.views import View
from compiler.targets.k230.ops import curves
from compiler.targets.k230.precision import filters, formats
from compiler.targets.k230.units.filters import Filter
from tests.verdict import models


def after(patch, owner, name, spoil):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **named: spoil(original(*arguments, **named)))


def importer(patch):
    patch.setitem(BUILDERS, "Tanh", BUILDERS["Sigmoid"])


def rule(patch):
    patch.setattr(fusion, "clamped", lambda bounds, clamp: bounds)


def bucket_mask(patch):
    mask = Bucket.mask
    patch.setattr(Bucket, "mask", lambda self, x, axis, inside=1.0, outside=0.0: mask(self, x, axis, inside, inside))


def activation_ranges(patch):
    after(patch, formats, "range_of", lambda range: range._replace(low=range.low / 8, high=range.high / 8))


def weight_rounding(patch):
    after(patch, filters, "round_to_nearest", lambda rounded: rounded._replace(zeros=rounded.zeros // 2, on_grid=True))


def activation_table(patch):
    after(patch, curves, "curve_table", lambda table: np.hstack([table[:, :15] + np.float16(1), table[:, 15:]]) * 2)


def bias_table(patch):
    after(patch, filters, "act0_table", lambda made: (made[0], made[1] + 1))


def weight_packing(patch):
    after(patch, Filter, "_packed", lambda packed: tuple(np.flip(part, -2) for part in packed))


def tile_address(patch):
    tile = View.__call__
    patch.setattr(View, "__call__", lambda self, box: tile(self, (box[0], range(len(box[1])), *box[2:])))


def cpu_operand(patch):
    after(patch, arithmetic, "vector_operands", lambda operands: operands[::-1])


FAULTS = (
    *(importer, rule, bucket_mask, activation_ranges, weight_rounding),
    *(activation_table, bias_table, weight_packing, tile_address, cpu_operand),
)


@pytest.mark.parametrize("job", [models.network, models.sequence])
def test_with_nothing_broken_the_verdict_is_good(job):
    assert job().verdict()["level"] == "good"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_step_gives_a_bad_verdict(fault, monkeypatch):
    fault(monkeypatch)
    report = (models.sequence if fault is bucket_mask else models.network)().compile().report
    assert report["verdict"]["level"] == "bad"
    assert report["verdict"]["reason"] in report["warnings"]


@pytest.mark.parametrize("fault", [importer, rule, cpu_operand])
def test_float_code_is_measured_too(fault, monkeypatch):
    assert models.network().verdict(target="cpu")["level"] == "good"
    fault(monkeypatch)
    assert models.network().verdict(target="cpu")["level"] == "bad"
