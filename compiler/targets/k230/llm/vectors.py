"""Steps of the MFU: element-wise arithmetic on ACT1, reductions on PDP1, and transposes."""

from __future__ import annotations

import math

import numpy as np

from compiler.ir.types import F16, U8
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230.arithmetic import half_bits
from compiler.targets.k230.emit.task import Instruction
from compiler.targets.k230.llm.code import Code, Tensor
from compiler.targets.k230.llm.curves import line
from compiler.targets.k230.units.act1 import broadcast_repeats

_TYPES = {"float16": "disable", "uint8": "u8", "int16": "i16"}
_SAME = line()


class Vectors(Code):
    """Each method adds steps to the chain, and returns `out` or a new float16 tensor. Operands are broadcast, and
    uint8 is read as the number that it is. The result of an element-wise step passes through `table`."""

    def apply(self, x: Tensor, table: np.ndarray = _SAME, out: Tensor | None = None) -> Tensor:
        return self._act1("add", x, None, table, out)

    def add(self, a: Tensor, b: Tensor, table: np.ndarray = _SAME, out: Tensor | None = None) -> Tensor:
        return self._act1("add", a, b, table, out)

    def multiply(self, a: Tensor, b: Tensor, table: np.ndarray = _SAME, out: Tensor | None = None) -> Tensor:
        return self._act1("mul", a, b, table, out)

    def clear(self, out: Tensor) -> None:
        self.apply(Tensor.at(self.table(np.zeros(out.columns, U8)), U8, out.columns), out=out)

    def _act1(self, combine: str, a: Tensor, b: Tensor | None, table: np.ndarray, out: Tensor | None) -> Tensor:
        out = out or self.new(*np.broadcast_shapes(a.shape, (b or a).shape))
        settings: list[Instruction] = [("mfu_act1_conf_stride", a.layout, b.layout if b else (0, 0, 0), out.layout)]
        for side, x in enumerate((a, b)):
            left, again, run, right = broadcast_repeats(x.shape, out.shape) if x else (1, 1, 1, 1)
            settings += (
                ("mfu_act1_conf_src1", run if run <= hw.MAX_DIM else out.columns, right, again, side, "l2"),
                ("mfu_act1_conf_src2", left, x.shape if x else (0, 0, 0, 0), side, "l2"),
                ("mfu_act1_conf_deq", half_bits(1), 0, _TYPES[(x.dtype if x else F16).name], side, 0),
            )
        self.step(
            *settings,
            ("mfu_act1_conf_dest", math.prod(out.shape), out.shape),
            ("mfu_act1_conf_quant", _TYPES[out.dtype.name], 0),
            ("mfu_act1_conf", combine, False, table.size > _SAME.size),
            ("mfu_act1_compute", out.address, a.address, b.address if b else 0, self.table(table)),
        )
        return out

    def reduce(self, x: Tensor, function: str, scale: float = 1) -> Tensor:
        """The "max" or "sum" of each channel's rows, 16 at a time. A sum is multiplied by `scale`."""
        _, channels, rows, columns = x.shape
        window = min(rows, hw.PDP1_ROWS)
        out = self.new(channels, -(-rows // window), columns)
        abreast = min(hw.PDP1_ROWS // window, channels)
        last, fill = channels % abreast or abreast, half_bits(-hw.FP16_MAX if function == "max" else 0)
        self.step(
            ("mfu_pdp1_conf1", 1, window, x.layout, function, out.layout),
            ("mfu_pdp1_conf2", columns, out.rows, abreast * window, last * window),
            ("mfu_pdp1_conf3", abreast, last, fill, (0, -rows % window, 0, 0)),
            ("mfu_pdp1_conf4", 1, window, half_bits(scale if out.rows == 1 else 1), 0, 0),
            ("mfu_pdp1_conf_deq", half_bits(1), 0, "disable", 0),
            ("mfu_pdp1_conf_quant", half_bits(1), 0, "disable", 0),
            ("mfu_pdp1_compute", out.address, x.address, x.shape),
        )
        return out if out.rows == 1 else self.reduce(out, function, scale)

    def transpose(self, x: Tensor, order: str, out: Tensor | None = None, unit: int = 1) -> Tensor:
        """`order` names the axes of `x`, NCHW, as the result has them."""
        out = out or self.new(*(x.shape["NCHW".index(axis)] for axis in order), dtype=x.dtype, unit=unit)
        self.step(
            ("mfu_transpose_conf", out.layout, x.layout, "i8" if x.dtype == U8 else "fp16", order),
            ("mfu_transpose", out.address, x.address, x.shape),
        )
        return out
