"""For each rate of the timing model, a kmodel whose time depends mostly on that rate."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from compiler import kmodel
from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops import const, make
from compiler.ir.types import F32, U8, TensorType
from compiler.kit.layers import Layers, as_bytes
from compiler.targets import cpu
from compiler.targets.k230.emit.isa import FORMS
from compiler.timing_profile import ASSUMED, assuming

OVERHEAD = "run_seconds"
"""What the runtime and MicroPython add to every run. It is fitted like a rate, but no compile needs it."""
WHOLE_NETWORK = "a small network"
"""This probe sets no rate. It shows how well the fitted ones predict."""
_END_BYTES = FORMS["end"].size


@dataclass(frozen=True)
class Probe:
    name: str
    """The rate that it is for."""
    kmodel: bytes
    cpu_work: Mapping[str, float] = field(default_factory=dict)
    """Its time on the CPU is the sum of each of these times its rate."""
    repeats: int = 1
    """Its KPU function is the same code this many times over."""

    def kpu_code(self) -> list[bytes]:
        """Each function's, once."""
        texts = [f.text for m in kmodel.read_kmodel(self.kmodel).modules if m.kind == "k230" for f in m.functions]
        return [text[: (len(text) - _END_BYTES) // self.repeats] + text[-_END_BYTES:] for text in texts]


def _chain(step: str, count: int) -> str:
    """`step` makes {out} from {x}. With {n} in a weight's name, each step has its own."""
    names = ["x", *(f"t{n}" for n in range(1, count)), "y"]
    return " ".join(step.format(x=names[n], out=names[n + 1], n=n) for n in range(count))


def _shrunk(text: str) -> str:
    """A small result, so that storing it takes little of the time."""
    return text.replace(" y = ", " last = ") + " y = MaxPool<kernel_shape=[1,1], strides=[8,8]>(last)"


_CONV = "a{n} = Conv<pads=[1,1,1,1]>({x}, w48x48x3x3_{n}) {out} = Relu(a{n})"
_DEPTHWISE = "a{n} = Conv<group=24, pads=[1,1,1,1]>({x}, w24x1x3x3_{n}) {out} = Relu(a{n})"
_POOL = "{out} = AveragePool<kernel_shape=[7,7], pads=[3,3,3,3], count_include_pad=1>({x})"
_RESIZE = 's{n} = Constant<value_floats=[1.0, 1.0, 3.0, 3.0]>() {out} = Resize<mode="linear">({x}, , s{n})'
_BLOCK = (
    "a{n} = Conv<pads=[1,1,1,1]>({x}, w32x32x3x3_{n}) b{n} = Sigmoid(a{n}) c{n} = Mul(a{n}, b{n}) "
    "d{n} = Conv<group=32, pads=[1,1,1,1]>(c{n}, w32x1x3x3_{n}) e{n} = Relu(d{n}) "
    "f{n} = Conv(e{n}, w32x32x1x1_{n}) {out} = Add(f{n}, {x})"
)
_ON_THE_KPU = {
    "kpu_launch_seconds": Layers((1, 1, 1, 16), "y = Relu(x)"),
    "kpu_clock_hz": Layers((1, 48, 40, 40), _shrunk(_chain(_CONV, 8)), as_bytes()),
    "kpu_ddr_bytes_per_cycle": Layers((1, 8, 128, 128), "y = Relu(x)"),
    "kpu_mfu_elements_per_cycle": Layers((1, 32, 48, 48), _shrunk(_chain(_POOL, 3)), as_bytes()),
    "kpu_pdp0_taps_per_cycle": Layers((1, 24, 64, 64), _shrunk(_chain(_DEPTHWISE, 12)), as_bytes()),
    "kpu_ai2d_pixels_per_cycle": Layers((1, 4, 64, 64), _shrunk(_chain(_RESIZE, 2)), as_bytes()),
    "kpu_ddr_latency_cycles": Layers((1, 1, 1, 16), "y = Relu(x)"),
    "kpu_step_cycles": Layers((1, 400, 1, 4), "y = MatMul(x, w400x4x2)"),
}
_REPEATS = {"kpu_ddr_latency_cycles": 3000, "kpu_step_cycles": 40, "kpu_ddr_bytes_per_cycle": 4}
"""Without these, the launch would be most of the time."""


def _x(*shape: int, dtype: np.dtype = F32) -> Node:
    return make("input", name="x", type=TensorType(dtype, shape)).named("x")


def _twice(op: str, x: Node, **attrs: object) -> Node:
    return make(op, x, x, **attrs)


def _ones(*shape: int) -> Node:
    return const(np.ones(shape, F32))


_ON_THE_CPU: dict[str, Callable[[], Node]] = {
    OVERHEAD: lambda: make("neg", _x(1, 4)),
    "cpu_kernel_call": lambda: reduce(lambda x, _: make("neg", x), range(300), _x(1, 4)),
    "cpu_copy_byte": lambda: _twice("concat", _x(1, 200_000), axis=0),
    "cpu_copy_run": lambda: _twice("concat", _x(20_000, 1), axis=1),
    "cpu_bytecode_instruction": lambda: make("concat", *[_x(1, 1)] * 4000, axis=1),
    "cpu_vector": lambda: _twice("add", _x(1, 200_000)),
    "cpu_vector_math": lambda: make("sqrt", _x(1, 100_000)),
    "cpu_scalar": lambda: make("transpose", _x(2, 20, 50, 50), perm=(0, 2, 3, 1)),
    "cpu_scalar_math": lambda: make("sigmoid", _x(1, 50_000)),
    "cpu_generic": lambda: make("cumsum", _x(100, 200), axis=1),
    "cpu_matmul_mac": lambda: _twice("matmul", _x(96, 96)),
    "cpu_conv_mac": lambda: make("conv", _x(1, 8, 24, 24), _ones(8, 8, 3, 3), _ones(8)),
    "cpu_gather_last_axis": lambda: make("gather", _x(500, 100), np.arange(100)[::-1].copy(), axis=1),
    "cpu_erf": lambda: make("erf", _x(1, 20_000)),
    "cpu_power": lambda: _twice("pow", _x(1, 10_000)),
    "cpu_generic_binary": lambda: _twice("add", _x(1, 10_000, dtype=U8)),
    "cpu_compare": lambda: _twice("less", _x(1, 10_000)),
    "cpu_generic_reduce": lambda: make("reduce", _x(100, 100), kind="max", axes=(1,)),
    "cpu_arg_reduce": lambda: make("arg_reduce", _x(100, 100), kind="max", axis=1),
}


def probes() -> Iterator[Probe]:
    """Those that others depend on come first."""
    for name, result in _ON_THE_CPU.items():
        yield _on_the_cpu(name, result())
    for name, layers in _ON_THE_KPU.items():
        repeats = _REPEATS.get(name, 1)
        yield Probe(name, _repeated(layers.compiled("serial").kmodel, repeats), repeats=repeats)
    yield Probe(WHOLE_NETWORK, Layers((1, 32, 56, 56), _chain(_BLOCK, 4), as_bytes()).compiled("overlapped").kmodel)


def _repeated(data: bytes, times: int) -> bytes:
    """Serial code ends in a fence and assumes nothing of the registers, so it may simply run again."""
    entry, on_kpu = kmodel.read_kmodel(data).modules
    (function,) = on_kpu.functions
    text = function.text[:-_END_BYTES] * times + function.text[-_END_BYTES:]
    return kmodel.write_kmodel([entry, replace(on_kpu, functions=(replace(function, text=text),))])


def _on_the_cpu(name: str, result: Node) -> Probe:
    """Straight to bytecode, as the optimiser would fold most of these away."""
    x = result
    while x.inputs:
        x = x.inputs[0]
    graph = Graph((x,), (result,), ("y",))

    def seconds(profile: Mapping[str, float]) -> float:
        with assuming(profile):
            return sum(map(cpu.cost.seconds, graph.nodes))

    usual, rates = seconds({}), (rate for rate in ASSUMED if rate.startswith("cpu_"))
    work = {rate: (seconds({rate: 2 * ASSUMED[rate]}) - usual) / ASSUMED[rate] for rate in rates}
    data = kmodel.write_kmodel([kmodel.marked(cpu.generate([Variant({}, graph)]))])
    return Probe(name, data, {rate: round(amount) for rate, amount in work.items() if round(amount)})
