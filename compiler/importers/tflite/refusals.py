"""Why an operator cannot be compiled, where its operands need not be known to tell."""

from __future__ import annotations

import re

from compiler.importers.tflite.constants import WEIGHT_TYPES
from compiler.importers.tflite.model import Operator
from compiler.importers.tflite.operation import BUILDERS
from compiler.importers.tflite.schema import CALLEES, DTYPES, OPAQUE_TYPES
from compiler.importers.tflite.spectra import COMPLEX, MOVERS, READERS

RECURRENT = {"LSTM", "RNN", "SVDF"} | {
    f"{way}DIRECTIONAL_SEQUENCE_{cell}" for way in ("UNI", "BI") for cell in ("LSTM", "RNN")
}
_CUSTOM = {
    "TFLite_Detection_PostProcess": "it decodes boxes and suppresses overlaps, which is the application's work",
    "Landmarks2TransformMatrix|TransformLandmarks|TransformTensorBilinear": "it is a MediaPipe op that crops by "
    "landmarks. Its face_landmark.tflite, with no attention, does without it",
    "Flex.*": "it is a TensorFlow op. Convert the model with TFLITE_BUILTINS alone",
    ".*": "it is a custom op, whose code is not in the file",
}
_BUILTIN = {
    "NON_MAX_SUPPRESSION.*|UNIQUE": "the size of its result depends on the data",
    "MULTINOMIAL": "it draws by odds that the model computes. End the model at those, and draw in the application",
    ".*": "this op is not supported",
}


def refusal(operator: Operator) -> str:
    """A clause, or "" if there is no objection."""
    if operator.name not in BUILDERS or operator.is_custom == operator.name.isupper():  # as only builtins' names are
        reasons = _CUSTOM if operator.is_custom else _BUILTIN
        return next(reason for pattern, reason in reasons.items() if re.fullmatch(pattern, operator.name, re.DOTALL))
    types = [*DTYPES, *WEIGHT_TYPES, *[COMPLEX] * (operator.name in ("RFFT2D", *READERS, *MOVERS))]
    if operator.name in (*CALLEES, "VAR_HANDLE") or "TensorList" in operator.name:
        types += OPAQUE_TYPES
    for tensor in filter(None, (*operator.inputs, *operator.outputs)):
        if tensor.oddity:
            return f'"{tensor.name}" {tensor.oddity}'
        if tensor.type not in types:
            return f'"{tensor.name}" has type {tensor.type}, which no kmodel holds'
        if tensor.is_variable and operator.name not in RECURRENT:
            return f'"{tensor.name}" keeps state between runs. Make the state an input and an output'
    return ""
