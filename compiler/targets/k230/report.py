"""The report's parts on a model for the KPU: its layers, estimate and weak spots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compiler.ir.graph import Graph, Node, Variant
from compiler.ir.ops import OPS
from compiler.kmodel import Module
from compiler.options import CompileOptions
from compiler.quant.fused_ops import is_filter, is_product, multiply_adds
from compiler.report.estimate import cpu_estimate
from compiler.report.layers import cpu_layer, layers_of, shape_of
from compiler.report.outcome import Outcome
from compiler.report.schema import Bucket, ClippedTensor, Estimate, Layer, MixedPrecision, Quantisation, WeakLayer
from compiler.targets.k230 import hardware as hw
from compiler.targets.k230 import timing
from compiler.targets.k230.emit.function import Usage
from compiler.targets.k230.emit.module import Outlined
from compiler.targets.k230.partition.placing import Placement
from compiler.targets.k230.precision.assessment import Assessment
from compiler.targets.k230.precision.lowering import Lowered
from compiler.trace import Trace

WEAKEST_SHOWN, CLIPPED_SHOWN = 5, 10
GRAVE_CLIPPING = 0.25
"""A tensor that loses this much to clipping earns a warning."""
NOT_WORTH_IT = "it costs less here than a launch and its transfers would"


@dataclass(frozen=True)
class KpuBuild:
    placement: Placement
    assessment: Assessment
    outlined: Sequence[Outlined]
    """For each bucket."""
    has_scheme: bool
    sample_count: int
    measured_on: str


def kpu_outcome(
    build: KpuBuild, modules: Sequence[Module], scheme: str | None, options: CompileOptions, trace: Trace
) -> Outcome:
    fakes, assessment = build.placement.variants, build.assessment
    buckets = [
        Bucket(
            sizes=dict(fake.sizes),
            regions=[list(dict.fromkeys(node.name for node in region.nodes)) for region, _ in outlined.calls],
            estimate=_estimate(fake.graph, outlined),
        )
        for fake, outlined in zip(fakes, build.outlined, strict=True)
    ]
    quantisation = Quantisation(
        source="calibration" if build.sample_count else "scheme" if build.has_scheme else "model",
        calibration_samples=build.sample_count,
        measured_on=build.measured_on,
        weakest=_weakest(fakes[-1].graph, assessment),
        mixed_precision=_mixed_precision(assessment),
        clipped=[
            ClippedTensor(name=name, share=share, error=error)
            for name, share, error in assessment.clipped.worst_first()[:CLIPPED_SHOWN]
        ],
    )
    trace.warnings += _warnings(quantisation, options)
    return Outcome(
        variants=[Variant(fake.sizes, outlined.graph) for fake, outlined in zip(fakes, build.outlined, strict=True)],
        layers=_layers(build),
        estimate=buckets[-1].estimate,
        modules=modules,
        buckets=buckets if fakes[-1].sizes else [],
        quantisation=quantisation,
        quant_scheme=scheme,
        twin_outputs=assessment.twin_outputs,
        weakest="".join(f'The most is lost in "{weak.name}". {weak.remedy}' for weak in quantisation.weakest[:1]),
    )


def _estimate(fake: Graph, outlined: Outlined) -> Estimate:
    cpu, launches = cpu_estimate(outlined.graph), len(outlined.calls)
    kpu_ms = timing.milliseconds(sum(compiled.cycles for _, compiled in outlined.calls))
    products = [node for node in fake.nodes if is_product(node)]
    weights = {node.inputs[1]["value"]: node.inputs[1].type.size for node in products if is_filter(node)}
    least_bytes = sum(weights.values()) + sum(x.type.nbytes for x in (*fake.inputs, *fake.outputs))
    bound = timing.bound(sum(map(multiply_adds, products)), least_bytes)
    figures = {
        "latency_ms": round(cpu.cpu_ms + kpu_ms + timing.milliseconds(launches * timing.LAUNCH_CYCLES), 4),
        "kpu_ms": round(kpu_ms, 4),
        "bound_ms": round(timing.milliseconds(bound), 4),
        "launches": launches,
        "ddr_bytes": sum(usage.ddr_bytes for _, compiled in outlined.calls for usage in compiled.usage.values()),
    }
    return cpu.model_copy(update=figures)


def _layers(build: KpuBuild) -> list[Layer]:
    lowered, comparison = build.assessment.model.buckets[-1], build.assessment.comparison
    usages: dict[str, list[Usage]] = {}
    for _, compiled in build.outlined[-1].calls:
        for name, usage in compiled.usage.items():
            usages.setdefault(name, []).append(usage)

    def describe(node: Node) -> Layer | None:
        if node.op in ("to_kpu", "from_kpu") or (node.op == "kpu_operand" and node.name not in usages):
            return None
        if node in lowered.formats:
            row = _kpu_layer(node, lowered, usages.get(node.name, []))
        else:
            row = cpu_layer(node, build.placement.reasons.get(node.name, NOT_WORTH_IT))
        if total := comparison.accumulated.get(node.name):
            row.cosine, row.error = total.cosine, total.error
        if own := comparison.own.get(node.name):
            row.own_cosine, row.own_error = own.cosine, own.error
        return row

    return layers_of(build.placement.variants[-1].graph, describe)


def _kpu_layer(node: Node, lowered: Lowered, usages: list[Usage]) -> Layer:
    macs, pu_cycles = sum(usage.macs for usage in usages), sum(usage.pu_cycles for usage in usages)
    units = dict.fromkeys(unit for usage in usages for unit in usage.units)
    if node.op == "kpu_table":
        op = str(node["curve"])
    elif node.op == "kpu_map":
        op = node["combine"] if len(node.inputs) == 2 else "affine"
    else:
        op = "quantize" if node.op == "kpu_operand" else node.op.removeprefix("kpu_")
    return Layer(
        name=node.name,
        source=node.source,
        op=op,
        inputs=[],
        shape=shape_of(node),
        placement="kpu",
        unit="+".join(units) or ("view" if OPS[node.op].view else "none"),
        dtype=lowered.formats[node].dtype.name,
        weight_dtype=lowered.nodes[node]["layer"].filter.weights.dtype.name if is_filter(node) else None,
        cycles=sum(usage.cycles for usage in usages),
        macs=macs,
        mac_utilisation=round(macs / (pu_cycles * hw.MULTIPLIERS), 4) if pu_cycles else None,
        ddr_bytes=sum(usage.ddr_bytes for usage in usages),
    )


def _weakest(fake: Graph, assessment: Assessment) -> list[WeakLayer]:
    nodes = {node.name: node for node in fake.nodes if OPS[node.op].dialect == "fused" or node.op == "pool"}
    own, types = assessment.comparison.own, assessment.model.scheme.types
    worst = sorted((name for name in own if name in nodes), key=lambda name: -own[name].error)[:WEAKEST_SHOWN]
    return [WeakLayer(name=name, own_error=own[name].error, remedy=_remedy(nodes[name], types)) for name in worst]


def _remedy(node: Node, types: Mapping[str, str]) -> str:
    operands = [x["tensor"] for x in node.inputs if x.op == "kpu_operand" and not x["uint8_only"]]
    if narrow := [name for name in operands if types.get(name) != "int16"]:
        return f'Set target_cosine, or give "{narrow[0]}" the type i16 in a quant scheme.'
    if operands or node.op == "kpu_table":
        return f'Give "{node.name}" the type f32 in a quant scheme, which moves it to the CPU.'
    return f'Set target_cosine, or give "{node.name}" the type i16 in a quant scheme.'


def _mixed_precision(assessment: Assessment) -> MixedPrecision | None:
    raised, target = assessment.raised, assessment.target
    if not raised or not target:
        return None
    added = _cycles(assessment.model.buckets[-1].graph) - _cycles(assessment.plain.buckets[-1].graph)
    note = ""  # the report adds what was measured
    if raised.is_capped:
        note = f"{target} would cost too much time. Set target_cosine to reach it all the same."
    elif raised.cosine < target:
        own = assessment.comparison.own
        note = f"{target} cannot be reached: one side of each KPU product has 8 bits, and its results have 11."
        note += f' The most is lost in "{max(own, key=lambda name: own[name].error)}".' if own else ""
    extra_ms = round(timing.milliseconds(max(added, 0)), 4)
    return MixedPrecision(
        target_cosine=target, reached=raised.cosine >= target, raised=raised.names, extra_ms=extra_ms, note=note
    )


def _cycles(lowered: Graph) -> float:
    """As if no layers overlapped, each waiting for its weights."""
    return sum(
        timing.with_weights(
            layer.cycles([x.type.fixed_shape for x in node.inputs], node.type.fixed_shape), layer.constant_bytes
        )
        for node in lowered.nodes
        if (layer := node.attrs.get("layer"))
    )


def _warnings(quantisation: Quantisation, options: CompileOptions) -> list[str]:
    warnings, mixed = [], quantisation.mixed_precision
    asked = options.target_cosine or options.use_mix_quant
    if asked and not mixed:
        warnings.append("target_cosine and use_mix_quant need calibration data, so they had no effect.")
    if mixed and not asked and mixed.raised:
        warnings.append(
            f"8 bits lost too much, so {len(mixed.raised)} tensors use int16, for an estimated {mixed.extra_ms} ms. "
            "A low target_cosine, such as 0.5, prevents that."
        )
    if grave := [tensor for tensor in quantisation.clipped if tensor.error > GRAVE_CLIPPING][:3]:
        listed = ", ".join(f'{tensor.share:.2%} of "{tensor.name}"' for tensor in grave)
        warnings.append(
            f"Samples that did not set the ranges go far beyond them, and are clipped: {listed}. Calibrate on more "
            "samples, and more varied ones."
        )
    if options.quant_type == options.w_quant_type == "int16":
        warnings.append("The KPU takes 16 bits on only one side of a product, so the weights use uint8.")
    return warnings
