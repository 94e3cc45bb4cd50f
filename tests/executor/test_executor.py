"""The executor as a whole: its inputs, control flow, calls, and what it does with a damaged kmodel."""

from contextlib import suppress

import numpy as np
import pytest

from compiler import compile_model
from compiler.executor import ExecutionError, Executor, NotExecutable
from compiler.executor.stackvm import interpreter
from compiler.simulator import simulate
from compiler.targets.cpu.assembler import ConstantPool, number
from compiler.targets.cpu.isa import encode
from tests.executor.bytecode import kernel_kmodel, kmodel_of
from tests.oracle import assert_close, assert_executor_agrees, onnx_model, onnx_runtime

X = np.float32([[1, -2], [3, 4]])
ECHO = encode("ldarg_0") + encode("ret")
MIXED = onnx_model(
    """g (float[1,3,6,6] x) => (float[1,4,4] y, int64[1,4,2] best) {
        features = Conv<pads=[1,1,1,1]>(x, filters)
        pooled = MaxPool<kernel_shape=[3,3], strides=[2,2]>(features)
        rows = Reshape(pooled, shape)
        states = LSTM<hidden_size=4>(rows, w, r)
        flat = Reshape(states, shape)
        y = Softmax(flat)
        top, best = TopK(y, two)
    }""",
    filters=(4, 3, 3, 3),
    w=(1, 16, 4),
    r=(1, 16, 4),
    shape=np.int64([1, 4, 4]),
    two=np.int64([2]),
)
IMAGES = [[image] for image in np.random.default_rng(0).normal(size=(3, 1, 3, 6, 6)).astype(np.float32)]


@pytest.fixture(scope="module")
def mixed():
    return compile_model(MIXED, {"target": "cpu"}).kmodel


def test_one_executor_replays_a_model_on_many_samples(mixed):
    executor = Executor(mixed)
    for got, want in zip([executor.run(image) for image in IMAGES], onnx_runtime(MIXED, IMAGES), strict=True):
        assert_close(got, want)


def test_a_model_on_the_kpu_and_the_cpu_gives_the_simulators_outputs():
    kmodel = compile_model(MIXED, {}, [{"x": x} for (x,) in IMAGES]).kmodel
    assert_executor_agrees(kmodel, IMAGES, simulate(kmodel, IMAGES))


def test_lengths_change_between_runs_and_one_over_the_limit_is_refused():
    model = onnx_model("g (float[2,L] x) => (float[2,L] y) { y = Softmax(x) }")
    executor = Executor(compile_model(model, {"target": "cpu", "shape_bucket_range_info": {"L": [1, 9]}}).kmodel)
    for length in (9, 1, 4):
        sample = [np.arange(2 * length, dtype=np.float32).reshape(2, length)]
        assert_close(executor.run(sample), onnx_runtime(model, [sample])[0])
    with pytest.raises(ExecutionError, match=r'Dimension "L".* is over its limit of 9'):
        executor.run([np.zeros((2, 10), np.float32)])


def test_a_large_float_product_is_close_although_it_adds_in_another_order():
    a, b = np.random.default_rng(0).normal(size=(2, 200, 200)).astype(np.float32)
    kmodel = kernel_kmodel("mat_mul", a, b)
    assert_executor_agrees(kmodel, [[]], simulate(kmodel, [[]]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([], "takes 1 inputs, but 0"), ([X[:1]], r"is float32\[2,2\], but .* float32\[1,2\]"), ([X > 0], r"bool\[2,2\]")],
)
def test_inputs_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(ExecutionError, match=message):
        Executor(kmodel_of(ECHO, inputs=[X])).run(inputs)


def test_inputs_are_read_by_value_and_outputs_are_the_callers_own():
    executor = Executor(kmodel_of(ECHO, inputs=[X]))
    assert executor.run([X.T.astype(">f4")])[0].tolist() == [[1, 3], [-2, 4]]
    assert not np.shares_memory(executor.run([X])[0], X)
    constant = Executor(kernel_kmodel("fix_shape", X, None))
    constant.run([])[0][:] = 0
    assert constant.run([])[0].tolist() == X.tolist()


def call(function):
    return encode("ldarg_0") + number(function) + number(0) + encode("extcall", 1, False) + encode("ret")


def test_one_cpu_function_calls_another():
    square = encode("ldarg_0") + encode("dup") + encode("tensor", "binary", "mul") + encode("ret")
    assert Executor(kmodel_of(call(1), square, inputs=[X])).run([X])[0].tolist() == [[1, 4], [9, 16]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (encode("br", 0), "would never end"),
        (encode("br", 2) + ECHO, "no instruction starts where it leads"),
        (call(0), "nest without end"),
        (call(7), "has no function 7"),
        (encode("ret"), "fails in `ret`"),
        (encode("ldnull") + encode("ret"), "does not return the 1 tensors"),
        (encode("ldnull") + encode("tensor", "sigmoid"), "fails in `sigmoid` at 000001"),
        (encode("throw"), "the runtime does not implement it"),
        (b"\xfe", "starts no instruction"),
    ],
)
def test_faulty_code_is_an_error_that_says_where(text, message):
    with pytest.raises(ExecutionError, match=message) as caught:
        Executor(kmodel_of(text, inputs=[X])).run([X])
    assert not isinstance(caught.value, NotExecutable)


def test_a_loop_that_counts_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_ROUNDS", 100)
    pool = ConstantPool()
    one = pool.load(np.array(1))
    body = one + encode("ldlocal", 0) + encode("tensor", "binary", "add") + encode("stlocal", 0)
    text = one + encode("stlocal", 0) + body + encode("br", -len(body))
    with pytest.raises(ExecutionError, match="has not ended after 100 rounds"):
        Executor(kmodel_of(text, rdata=pool.data)).run([])


def test_what_only_the_vendors_runtime_implements_is_told_apart():
    with pytest.raises(NotExecutable, match="random numbers"):
        Executor(kernel_kmodel(("uniform", 11), 1.0, 0.0, 7.0, [4])).run([])


def test_a_damaged_kmodel_runs_or_gives_an_execution_error(mixed):
    rng = np.random.default_rng(0)
    for _ in range(300):
        damaged = np.frombuffer(mixed, np.uint8).copy()
        damaged[rng.integers(0, len(mixed), 2)] = rng.choice([0, 1, 2, 127, 255, rng.integers(256)], 2)
        with suppress(ExecutionError):
            Executor(damaged.tobytes()).run(IMAGES[0])
    for length in (0, 3, 40, len(mixed) - 1):
        with pytest.raises(ExecutionError):
            Executor(mixed[:length])
