"""What either target hands to the last stages, and the report that is made of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from compiler.buckets.sizes import narrowed
from compiler.compare import Arrays
from compiler.ir.dims import Sizes
from compiler.ir.graph import Graph, Node, Variant
from compiler.kmodel import Module
from compiler.options import CompileOptions
from compiler.report.estimate import cpu_estimate
from compiler.report.layers import cpu_layer, layers_of, shape_of
from compiler.report.schema import Bucket, Estimate, Layer, Port, Quantisation, Report, State, Task
from compiler.trace import Trace
from compiler.verdict import Findings


@dataclass(frozen=True)
class Outcome:
    variants: Sequence[Variant]
    """What is left for the CPU."""
    layers: list[Layer]
    estimate: Estimate
    modules: Sequence[Module] = ()
    buckets: list[Bucket] = field(default_factory=list)
    quantisation: Quantisation | None = None
    quant_scheme: str | None = None
    twin_outputs: Sequence[Arrays] | None = None
    weakest: str = ""
    """These two are for the verdict: see `compiler.verdict.Subject`."""

    @staticmethod
    def on_cpu(variants: Sequence[Variant], options: CompileOptions) -> Outcome:
        graph = variants[-1].graph
        reason = "the target is cpu" if options.target == "cpu" else "the model is not quantised"
        return Outcome(variants, layers_of(graph, lambda node: cpu_layer(node, reason)), cpu_estimate(graph))

    def latency_at(self, sizes: Sizes) -> float:
        """In milliseconds, with the open dimensions at `sizes`."""
        for bucket in self.buckets:
            if all(sizes[name] <= size for name, size in bucket.sizes.items()):
                return bucket.estimate.latency_ms
        return (cpu_estimate(narrowed(self.variants[-1].graph, sizes)) if sizes else self.estimate).latency_ms


def make_report(
    graph: Graph,
    kmodel: bytes,
    outcome: Outcome,
    findings: Findings,
    options: CompileOptions,
    trace: Trace,
    state: Sequence[State],
    task: Task | None,
) -> Report:
    def port(name: str, node: Node) -> Port:
        return Port(name=name, dtype=node.dtype.name, shape=shape_of(node))

    def with_model(estimate: Estimate, sizes: Sizes) -> Estimate:
        memory = estimate.peak_memory_bytes + len(kmodel)
        return estimate.model_copy(update={"peak_memory_bytes": memory, "sizes": dict(sizes)})

    quantisation = outcome.quantisation and _as_measured(outcome.quantisation, findings)
    return Report(
        compiler_version=version("kpuforge"),
        target=options.target,
        kmodel_bytes=len(kmodel),
        verdict=findings.verdict,
        warnings=[*trace.warnings, *findings.warnings, *_target_warnings(quantisation, options)],
        inputs=[port(x.name, x) for x in graph.inputs],
        outputs=list(map(port, graph.output_names, graph.outputs)),
        task=task,
        evaluation=findings.evaluation,
        state=list(state),
        layers=outcome.layers,
        estimate=with_model(outcome.estimate, outcome.variants[-1].sizes),
        buckets=[one.model_copy(update={"estimate": with_model(one.estimate, one.sizes)}) for one in outcome.buckets],
        accuracy=findings.accuracy,
        measurement=findings.measurement,
        feedback=findings.feedback,
        quantisation=quantisation,
        stages=trace.stages,
        rules=trace.rules,
    )


def _as_measured(quantisation: Quantisation, findings: Findings) -> Quantisation:
    """Whether a target is reached is for the kmodel's bytes to show, and not for the search that aimed at it."""
    if mixed := quantisation.mixed_precision:
        cosine = min((output.cosine for output in findings.accuracy), default=0)
        note = f"With {len(mixed.raised)} tensors in int16, the worst output has a cosine of {cosine:.5f}."
        if not (reached := cosine >= mixed.target_cosine):
            note += f" {mixed.note or f'{mixed.target_cosine} is not reached. {findings.verdict.reason}'}"
        mixed = mixed.model_copy(update={"reached": reached, "note": note})
    return quantisation.model_copy(update={"mixed_precision": mixed})


def _target_warnings(quantisation: Quantisation | None, options: CompileOptions) -> list[str]:
    mixed = quantisation and quantisation.mixed_precision
    return [mixed.note] if mixed and not mixed.reached and (options.target_cosine or options.use_mix_quant) else []
