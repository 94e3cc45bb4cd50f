"""Small TFLite models that keep something from one run to the next."""

import numpy as np

from tests.importers.tflite import cases
from tests.importers.tflite.cases import RELU, TANH, bias_for, grid, normal, quantised, real, weights
from tests.tflite_models import Net, Tensor, constant, one_op, state


def handle(net, name):
    return net.add("VAR_HANDLE", out="resource", container="", sharedName=name)


def starting_with(**values):
    net, initialiser = Net(), Net()
    for name, value in values.items():
        initialiser.add("ASSIGN_VARIABLE", handle(initialiser, name), value, out=[])
    net.add("CALL_ONCE", out=[], initSubgraphIndex=initialiser)
    return net


def read(net, variable, shape=(3,), **fields):
    return net.add("READ_VARIABLE", variable, out=Tensor(shape=shape, **fields))


def accumulate(net, variable, x):
    net.add("ASSIGN_VARIABLE", variable, net.add("ADD", read(net, variable), x, out=Tensor(shape=(3,))), out=[])


def running_sum(start):
    """Besides its sum, it has a variable that is only read, and a seed that no output depends on."""
    net = starting_with(total=start, gain=normal(3), seed=np.uint32([7, 0, 1]))
    total, seed = handle(net, "total"), handle(net, "seed")
    net.add("ASSIGN_VARIABLE", seed, read(net, seed, dtype="uint32"), out=[])
    before = read(net, total)
    accumulate(net, total, net.add("MUL", real(3), read(net, handle(net, "gain"))))
    return net.returning(net.add("MUL", before, read(net, total)))


def ring_buffer():
    """As streaming convolutions keep their past frames."""
    how = {"dtype": "int8", "scale": 0.05, "zero": 3}
    net = starting_with(frames=constant(np.full((3, 4), -9, np.int8), scale=0.05, zero=3))
    frames = handle(net, "frames")
    past = read(net, frames, (3, 4), **how)
    window = net.add("CONCATENATION", past, quantised(1, 4), out=Tensor(shape=(4, 4), **how))
    net.add(
        "ASSIGN_VARIABLE", frames, net.add("SLICE", window, [1, 0], [3, 4], out=Tensor(shape=(3, 4), **how)), out=[]
    )
    return net.returning(net.add("FULLY_CONNECTED", window, weights(2, 16), None, out=grid()))


def summed_in_a_loop():
    condition, body = (Net(Tensor("int32"), Tensor("resource"), Tensor(shape=(3,))) for _ in range(2))
    condition.add("LESS", condition.inputs[0], 3, out="bool")
    accumulate(body, *body.inputs[1:])
    body.returning(body.add("ADD", body.inputs[0], 1, out="int32"), *body.inputs[1:])
    net = starting_with(total=np.zeros(3))
    how = {"condSubgraphIndex": condition, "bodySubgraphIndex": body, "out": ["int32", "resource", "float32"]}
    total = handle(net, "total")
    net.add("WHILE", 0, total, real(3), **how)
    return net.returning(read(net, total))


def summed_in_a_branch():
    then, otherwise = (Net(Tensor(shape=(3,))) for _ in range(2))
    accumulate(then, handle(then, "total"), *then.inputs)
    then.add("NEG", *then.inputs), otherwise.add("ABS", *otherwise.inputs)
    net, x = starting_with(total=np.ones(3)), real(3)
    is_positive = net.add("GREATER", net.add("SLICE", x, [0], [1]), 0.0, out="bool")
    y = net.add("IF", is_positive, x, thenSubgraphIndex=then, elseSubgraphIndex=otherwise)
    return net.returning(net.add("MUL", y, read(net, handle(net, "total"))))


def integer_svdf():
    x, times = quantised(1, 5), constant(np.int16(normal(4, 3) * 4000), scale=1e-4)
    memory = state(1, 12, dtype="int16", scale=5e-4)
    operands = x, weights(4, 5), times, bias_for(memory, times, 4), memory
    return one_op("SVDF", *operands, out=grid(), rank=1, fusedActivationFunction=RELU)


STATEFUL = {
    "uniform start": running_sum(np.full(3, 0.5)),
    "learnt start": running_sum(normal(3)),
    "ring buffer": ring_buffer(),
    "loop": summed_in_a_loop(),
    "branch": summed_in_a_branch(),
    "svdf": one_op(
        "SVDF", real(2, 5), normal(6, 5), normal(6, 4), normal(3), state(2, 24), rank=2, fusedActivationFunction=RELU
    ),
    "integer svdf": integer_svdf(),
    "lstm": cases.lstm("LSTM", real(2, 3)),
    "rnn": one_op("RNN", real(2, 3), normal(4, 3), normal(4, 4), normal(4), state(2, 4), fusedActivationFunction=TANH),
    "sequence": cases.lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", real(2, 5, 3), cellClip=1.5),
    "both ways": cases.CASES["BIDIRECTIONAL_SEQUENCE_LSTM-1"],
}
