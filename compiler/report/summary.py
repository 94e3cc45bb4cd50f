"""What can be said of a model without compiling it."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field

from compiler.report.schema import Port


class UnsupportedNode(BaseModel):
    name: str
    op: str
    reason: str


class ModelSummary(BaseModel):
    format: Literal["onnx", "tflite"]
    inputs: list[Port]
    outputs: list[Port]
    op_counts: dict[str, int] = Field(description="Nodes by the source format's op name, commonest first.")
    quantised: bool = Field(description="It carries scales for its activations, and so needs no calibration data.")
    unsupported: list[UnsupportedNode]
    cut_output_names: list[str] = Field(description="The output_names that leave the unsupported nodes out.")
    warnings: list[str]
