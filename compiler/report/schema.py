"""The report's schema."""

from __future__ import annotations

from typing import Any, Literal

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


class Origin(BaseModel):
    """A node of the source model, and what became of it."""

    name: str
    op: str
    layer: str | None = Field(description="The layer that does its work, or that reads its value.")
    fate: Literal["kept", "merged", "constant", "no-op", "unused"] = Field(
        description="`merged`: fused into the layer, or cancelled by a rewrite on the way to it. "
        "`constant`: worked out while compiling. `no-op`: it changes nothing. `unused`: no output needs it."
    )


class Estimate(BaseModel):
    """From a timing model. Nothing here was measured on a board."""

    is_estimate: Literal[True] = True
    sizes: dict[str, int] = Field({}, description="The open dimensions' sizes that the figures are for.")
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


class ClippedTensor(BaseModel):
    name: str
    share: float = Field(description="Of its values, those that lay outside its range.")
    error: float = Field(description="The relative error that this alone leaves in it.")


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
    clipped: list[ClippedTensor] = Field(
        [],
        description="The worst, on the evaluation data, or else on the held-back samples before the ranges saw them.",
    )


class State(BaseModel):
    """A tensor that the caller copies from an output to an input after each run."""

    input: str
    output: str
    initial: int | float = Field(description="Fills the input before the first run.")


class Feedback(BaseModel):
    """The kmodel run on its own state, beside the float model run on its own."""

    steps: int
    error: float = Field(description="Of the worst output that is not state, over the later half of the steps.")
    one_step_error: float = Field(description="At the same steps, when the kmodel is given the float model's state.")


class Task(BaseModel):
    """What the model does, and where its answer lies in its outputs."""

    name: Literal["classify", "detect", "segment", "pose", "obb", "semantic"]
    head: Literal["scores", "map", "labels", "anchors", "objectness", "listed"]
    output: int = Field(description="The position of the output that holds the answer.")
    classes: int | None = Field(None, description="How many, if the outputs or the names tell.")
    class_names: list[str] = []
    channels_first: bool = Field(False, description="A row's or a pixel's values lie along axis 1, not the last.")
    prototypes: int | None = Field(None, description="The position of the output from which masks are mixed.")
    keypoints: tuple[int, int] | None = Field(None, description="How many, and the values of each.")


class Preset(BaseModel):
    name: str
    reason: str
    options: dict[str, Any] = Field({}, description="Those that it set from what it found in the model.")


class Frame(BaseModel):
    """How a photo becomes the kmodel's input, as it did in calibration. Pairs have x first."""

    size: tuple[int, int]
    layout: Literal["NCHW", "NHWC"]
    fit: Literal["stretch", "letterbox", "crop"]
    fill: int
    channels: list[int] = Field(description="Which of red, green and blue each channel holds. One alone is grey.")
    gain: list[float] = Field(description="Each channel is fed its byte times the gain, plus the offset.")
    offset: list[float]
    inner_size: tuple[int, int] = Field(description="What the network sees, if the kmodel letterboxes the frame.")
    inner_scale: tuple[float, float] = (1, 1)
    inner_offset: tuple[float, float] = (0, 0)
    output_grids: dict[int, tuple[float, int]] = Field({}, description="Scale and zero point of integer outputs.")


Share = float
"""From 0 to 1. Models below have a field that is called `float`."""


class Metric(BaseModel):
    name: str
    float: Share
    kmodel: Share


class Found(BaseModel):
    """A class or an object. Positions are shares of the photo's width and height."""

    class_number: int
    name: str
    score: Share = Field(description="For a class in a semantic mask, its share of the pixels.")
    box: list[float] | None = Field(None, description="Left, top, right and bottom.")
    keypoints: list[list[float]] | None = Field(None, description="x, y and a score.")
    corners: list[list[float]] | None = None


class ShownAnswer(BaseModel):
    found: list[Found]
    mask: str | None = Field(None, description="A PNG to lay over the photo, as a data URL.")


class Example(BaseModel):
    name: str
    distance: Share = Field(description="How far the two answers are apart. It only ranks the samples.")
    photo: str | None = Field(None, description="A small JPEG, as a data URL.")
    float: ShownAnswer | None = None
    kmodel: ShownAnswer | None = None
    labels: ShownAnswer | None = None


class Evaluation(BaseModel):
    task: str
    samples: int
    labelled: bool
    metrics: list[Metric]
    worst: list[Example] = Field(description="The samples on which the kmodel differs most from the float model.")


class LanguageModel(BaseModel):
    """`estimate` is for one token."""

    context_length: int
    block_tokens: int = Field(description="The most tokens of a prompt that one run takes.")
    block_ms: float = Field(description="The estimated time of such a run.")
    embeddings_offset: int = Field(description="Where in the kmodel's file the tokens' records start.")
    end_tokens: list[int]
    encoder_frames: int = Field(description="That it attends to; 0 for a model of text alone.")
    kpu_code_bytes: int
    agreement: Share = Field(description="How often the kmodel picks the float model's next token.")
    perplexity: float
    float_perplexity: float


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
    preset: Preset | None = None
    task: Task | None = None
    frame: Frame | None = Field(None, description="For a model with a task, whose one input is an image.")
    evaluation: Evaluation | None = None
    preview: list[Example] = Field([], description="With the option `preview`: calibration photos, worst first.")
    state: list[State] = []
    layers: list[Layer] = Field(description="In execution order; of the largest bucket, if there are several.")
    origins: list[Origin] = []
    estimate: Estimate
    buckets: list[Bucket] = []
    accuracy: list[OutputAccuracy] = []
    measurement: Measurement | None = None
    feedback: Feedback | None = None
    language_model: LanguageModel | None = None
    quantisation: Quantisation | None = None
    stages: list[Stage]
    rules: dict[str, int] = Field(description="How often each rewrite fired.")
