"""Small models with samples that vary smoothly, as real ones do. Noise would leave the verdict `unmeasured`."""

from dataclasses import dataclass, field

import numpy as np

from compiler import compile_model
from tests.oracle import onnx_model


def waves(*shape, count=12, seed=0):
    random, place = np.random.default_rng(seed), np.indices(shape)[-2:]
    phases = (random.uniform(0, 6, (*shape[:-2], 1, 1)) for _ in range(count))
    return [np.sin(np.tensordot(random.uniform(0.2, 0.5, 2), place, 1) + phase).astype("f") for phase in phases]


@dataclass(frozen=True)
class Job:
    model: bytes
    samples: list
    options: dict = field(default_factory=dict)

    def compile(self, **options):
        return compile_model(self.model, self.options | options, [{"x": x} for x in self.samples])

    def verdict(self, **options):
        return self.compile(**options).report["verdict"]


def network(**weights):
    """Has a fused Relu, a table, a concatenation and, at its end, a subtraction that stays on the CPU."""
    text = """g (float[1,8,16,16] x) => (float[1,8,16,16] y) <int64 axis = {3}> {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)  b = Conv<pads=[1,1,1,1]>(r, w2)  t = Tanh(b)
        both = Concat<axis=1>(t, r)  c = Conv(both, w3)  sums = CumSum(c, axis)  s = Sin(c)  y = Sub(sums, s) }"""
    shapes = {"w1": (40, 8, 3, 3), "b1": (40,), "w2": (24, 40, 3, 3), "w3": (8, 64, 1, 1)}
    return Job(onnx_model(text, **shapes | weights), waves(1, 8, 16, 16))


def sequence():
    """Its mean over an open length is right only if the padding is masked."""
    text = """g (float[1,16,8,L] x) => (float[1,32,1,1] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  s = Sigmoid(a)  b = Conv<pads=[1,1,1,1]>(s, w2)
        y = GlobalAveragePool(b) }"""
    model = onnx_model(text, w1=(32, 16, 3, 3), b1=(32,), w2=(32, 32, 3, 3))
    return Job(model, waves(1, 16, 8, 64), {"shape_bucket_range_info": {"L": [16, 64]}})


def detector(tail="", output="float[1,12,256] y", last="y"):
    """Boxes of up to 640 beside scores below 1."""
    text = f"""g (float[1,8,16,16] x) => ({output})
        <float side = {{640}}, int64[3] flat = {{1, -1, 256}}> {{
        a = Conv<pads=[1,1,1,1]>(x, w1)  r = Relu(a)  p = Conv(r, w2)  q = Conv(r, w3)
        share = Sigmoid(p)  boxes = Mul(share, side)  scores = Sigmoid(q)
        both = Concat<axis=1>(boxes, scores)  {last} = Reshape(both, flat) {tail} }}"""
    return Job(onnx_model(text, w1=(32, 8, 3, 3), w2=(4, 32, 1, 1), w3=(8, 32, 1, 1)), waves(1, 8, 16, 16))


def sorted_detector():
    """Its 20 best rows, by the first class's score."""
    tail = """rows = Transpose<perm=[0,2,1]>(all)  four = Constant<value_int=4>()  first = Gather<axis=2>(rows, four)
        k = Constant<value_ints=[20]>()  best, places = TopK(first, k)  zero = Constant<value_int=0>()
        order = Gather(places, zero)  y = Gather<axis=1>(rows, order)"""
    return detector(tail, "float[1,20,12] y", "all")
