"""The report's schema."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field


class Port(BaseModel):
    """An input or output. An open dimension is given by its name or formula."""

    name: str
    dtype: str
    shape: list[int | str]


class Layer(BaseModel):
    name: str = Field(description="The tensor that it makes, in the source model's words; unique in the report.")
    source: str = Field(description="The source model's node.")
    op: str
    inputs: list[str] = Field(description="Names of the layers or model inputs that it reads.")
    shape: list[int | str]
    placement: Literal["kpu", "cpu"]
    reason: str | None = Field(None, description="Why it is on the CPU.")
    unit: str | None = Field(None, description="The KPU units that run it; `view` if it needs no instruction.")
    dtype: str
    weight_dtype: str | None = None
    cosine: float | None = Field(None, description="To the float model, with the error of earlier layers.")
    error: float | None = Field(None, description="Relative error, with that of earlier layers.")
    own_cosine: float | None = Field(None, description="To the float model, given exact inputs.")
    own_error: float | None = None
    cycles: int = Field(0, description="Estimated, in cycles of the KPU's clock. Layers overlap.")
    macs: int = 0
    mac_utilisation: float | None = None
    ddr_bytes: int = 0


class Estimate(BaseModel):
    """From a timing model. Nothing here was measured on a board."""

    is_estimate: Literal[True] = True
    latency_ms: float
    kpu_ms: float
    cpu_ms: float
    bound_ms: float = Field(description="The least that the multiply-adds and the DDR traffic allow.")
    launches: int
    ddr_bytes: int
    peak_memory_bytes: int


class Bucket(BaseModel):
    sizes: dict[str, int]
    regions: list[list[str]] = Field(description="The layers of each KPU function.")
    estimate: Estimate


class Verdict(BaseModel):
    level: Literal["good", "doubtful", "bad", "unmeasured"]
    reason: str


class Measurement(BaseModel):
    """How `accuracy` was measured."""

    reference: str = Field(description="What ran the source model.")
    samples: int
    measured_on: str


class PartAccuracy(BaseModel):
    name: str = Field(description="Where it lies in the output, or `order` for a sorted list's scores as they stand.")
    cosine: float
    error: float


class OutputAccuracy(BaseModel):
    """Of the kmodel's bytes against the source model, in the output's worst part."""

    name: str
    cosine: float
    error: float = Field(description="Relative error; for labels and indices, the share that differ.")
    simulator_cosine: float | None = Field(None, description="With the option `verify`.")
    parts: list[PartAccuracy] = Field([], description="If it has several, such as boxes and scores.")


class WeakLayer(BaseModel):
    name: str
    own_error: float
    remedy: str


class MixedPrecision(BaseModel):
    target_cosine: float
    reached: bool
    raised: list[str] = Field(description="Tensors and weights raised to int16.")
    extra_ms: float = Field(description="The estimated price.")
    note: str


class Quantisation(BaseModel):
    source: Literal["calibration", "scheme", "model"]
    calibration_samples: int
    measured_on: str = Field(description="The samples behind the accuracy figures.")
    weakest: list[WeakLayer] = []
    mixed_precision: MixedPrecision | None = None


class Stage(BaseModel):
    name: str
    seconds: float
    nodes: int | None = None
    stop_reason: str | None = Field(None, description="Why an e-graph stage ended.")


class Report(BaseModel):
    schema_version: int = 1
    compiler_version: str
    target: str
    kmodel_bytes: int
    verdict: Verdict | None = Field(None, description="Absent from reports that the first release stored.")
    warnings: list[str]
    inputs: list[Port]
    outputs: list[Port]
    layers: list[Layer] = Field(description="In execution order; of the largest bucket, if there are several.")
    estimate: Estimate
    buckets: list[Bucket] = []
    accuracy: list[OutputAccuracy] = []
    measurement: Measurement | None = None
    quantisation: Quantisation | None = None
    stages: list[Stage]
    rules: dict[str, int] = Field(description="How often each rewrite fired.")
