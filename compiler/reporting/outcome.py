"""What either target hands to the last stages, and the report that is made of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version

import numpy as np

from compiler.errors import CompileError
from compiler.ir.dims import resolve
from compiler.ir.graph import Graph, Node, Variant
from compiler.kmodel import Module
from compiler.ops import evaluate
from compiler.options import CompileOptions
from compiler.quant.agreement import compare_outputs
from compiler.report import Bucket, Estimate, Layer, OutputAccuracy, Port, Quantisation, Report
from compiler.reporting.estimate import cpu_estimate
from compiler.reporting.layers import cpu_layer, layers_of, shape_of
from compiler.trace import Trace

Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Outcome:
    variants: Sequence[Variant]
    """What is left for the CPU."""
    layers: list[Layer]
    estimate: Estimate
    modules: Sequence[Module] = ()
    buckets: list[Bucket] = field(default_factory=list)
    accuracy: list[OutputAccuracy] = field(default_factory=list)
    quantisation: Quantisation | None = None
    quant_scheme: str | None = None
    sample: tuple[Arrays, Arrays] | None = None
    float_outputs: Sequence[np.ndarray] = ()
    """The float model's, for the sample."""

    @staticmethod
    def on_cpu(
        variants: Sequence[Variant], samples: Sequence[Sequence[np.ndarray]], options: CompileOptions
    ) -> Outcome:
        graph = variants[-1].graph
        reason = "the target is cpu" if options.target == "cpu" else "the model is not quantised"
        outcome = Outcome(variants, layers_of(graph, lambda node: cpu_layer(node, reason)), cpu_estimate(graph))
        if not (len(samples) or options.verify or options.dump_ir):
            return outcome
        probe = probe_of(variants, samples)
        try:
            want = evaluate(graph, probe)
        except IndexError:  # a made-up input that the model uses as indices
            return outcome
        exact = [OutputAccuracy(name=name, cosine=1, error=0) for name in graph.output_names]
        return replace(outcome, accuracy=exact, sample=(probe, want), float_outputs=want)


def probe_of(variants: Sequence[Variant], samples: Sequence[Sequence[np.ndarray]]) -> Arrays:
    """The first calibration sample; without any, seeded noise, with wide integers at 0 as they may be indices."""
    if len(samples):
        return list(samples[0])
    graph, random = variants[-1].graph, np.random.default_rng(0)
    sizes = {variable.name: variable.lengths[-1] for variable in graph.variables}

    def noise(x: Node) -> np.ndarray:
        top = 256 if x.dtype.name in ("uint8", "int8") else 1
        return (
            np.asarray(random.random(resolve(x.shape, sizes)) * top)
            .astype(np.int64 if top > 1 else float)
            .astype(x.dtype)
        )

    return [noise(x) for x in graph.inputs]


def verify(kmodel: bytes, outcome: Outcome) -> Outcome:
    """With each output's cosine on the vendor's simulator."""
    from compiler.simulator import simulate

    if not outcome.sample:
        raise CompileError('"verify" needs an input that the model can run. Give calibration data.', {"verify": None})
    (got,) = simulate(kmodel, [outcome.sample[0]])
    agreements = compare_outputs([(got, outcome.float_outputs)], len(got))
    pairs = zip(outcome.accuracy, agreements, strict=True)
    return replace(outcome, accuracy=[row.model_copy(update={"simulator_cosine": a.cosine}) for row, a in pairs])


def make_report(graph: Graph, kmodel: bytes, outcome: Outcome, options: CompileOptions, trace: Trace) -> Report:
    def port(name: str, node: Node) -> Port:
        return Port(name=name, dtype=node.dtype.name, shape=shape_of(node))

    def with_model(estimate: Estimate) -> Estimate:
        return estimate.model_copy(update={"peak_memory_bytes": estimate.peak_memory_bytes + len(kmodel)})

    return Report(
        compiler_version=version("kpuforge"),
        target=options.target,
        kmodel_bytes=len(kmodel),
        warnings=trace.warnings,
        inputs=[port(x.name, x) for x in graph.inputs],
        outputs=list(map(port, graph.output_names, graph.outputs)),
        layers=outcome.layers,
        estimate=with_model(outcome.estimate),
        buckets=[bucket.model_copy(update={"estimate": with_model(bucket.estimate)}) for bucket in outcome.buckets],
        accuracy=outcome.accuracy,
        quantisation=outcome.quantisation,
        stages=trace.stages,
        rules=trace.rules,
    )
