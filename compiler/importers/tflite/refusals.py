"""Why an operator cannot be compiled, where its operands need not be known to tell."""

from __future__ import annotations

import re

from compiler.importers.tflite.constants import WEIGHT_TYPES
from compiler.importers.tflite.model import Operator
from compiler.importers.tflite.operation import BUILDERS
from compiler.importers.tflite.schema import DTYPES
from compiler.importers.tflite.spectra import COMPLEX, MOVERS, READERS

_CUSTOM = {
    "edgetpu-custom-op": "it holds code for the Edge TPU. Give the model as it was before edgetpu_compiler",
    "ethos-u": "it holds code for the Ethos-U. Give the model as it was before Vela",
    "TFLite_Detection_PostProcess": "it decodes boxes and suppresses overlaps, which is the application's work",
    "Flex.*": "it is a TensorFlow op. Convert the model with TFLITE_BUILTINS alone",
    ".*": "it is a custom op, whose code is not in the file",
}
_BUILTIN = {
    "NON_MAX_SUPPRESSION.*|UNIQUE": "the size of its result depends on the data",
    "VAR_HANDLE|(READ|ASSIGN)_VARIABLE|SVDF": "it keeps state between runs. Make the state an input and an output",
    "RANDOM.*|MULTINOMIAL": "its result is random. Feed the random numbers as an input",
    ".*": "this op is not supported",
}


def refusal(operator: Operator) -> str:
    """A clause, or "" if there is no objection."""
    if operator.is_custom or operator.name not in BUILDERS:
        reasons = _CUSTOM if operator.is_custom else _BUILTIN
        return next(reason for pattern, reason in reasons.items() if re.fullmatch(pattern, operator.name, re.DOTALL))
    types = [*DTYPES, *WEIGHT_TYPES, *[COMPLEX] * (operator.name in ("RFFT2D", *READERS, *MOVERS))]
    for tensor in filter(None, (*operator.inputs, *operator.outputs)):
        if tensor.oddity:
            return f'"{tensor.name}" {tensor.oddity}'
        if tensor.type not in types:
            return f'"{tensor.name}" has type {tensor.type}, which no kmodel holds'
        if tensor.is_variable and not re.search("LSTM|RNN", operator.name):
            return f'"{tensor.name}" keeps state between runs. Make the state an input and an output'
    return ""
