"""Builds the preprocessing options into the graph, as plain ops before each input and after each output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler.errors import CompileError, quoted
from compiler.ir.dims import Dim, is_static
from compiler.ir.graph import Graph, Node
from compiler.ir.ops import InvalidNode, make, rebuild
from compiler.ir.types import F32, TensorType
from compiler.options import CompileOptions, Preprocessing
from compiler.preprocess.layouts import IMAGE_CHANNELS, TO_NCHW, Order, image_layout, output_layouts

_DEFAULTS = Preprocessing()


@dataclass(frozen=True)
class Grid:
    """The integer q stands for (q - zero) * scale."""

    scale: float
    zero: int


def preprocess(graph: Graph, options: CompileOptions, layout: str) -> tuple[Graph, list[str]]:
    """The graph as the caller sees it, and warnings. `layout` is the usual one of the model's format."""
    names = [x.name for x in graph.inputs]
    for name in options.preprocess_inputs:
        if name not in names:
            raise CompileError(f'preprocess_inputs names "{name}", but the model\'s inputs are {quoted(names)}.')
    if not options.preprocess:
        return graph, _unused(options)

    warnings: list[str] = []
    before = _preprocessing(graph, options, layout, warnings)
    new = dict(zip(graph.inputs, before.outputs, strict=True))
    for node in graph.nodes[len(graph.inputs) :]:
        operands = [new[x] for x in node.inputs]
        if node.op == "dequantize" and node.inputs[0].op == "input" and _undoes(node, operands[0]):
            new[node] = make("fake_quant", *operands[0].inputs, **operands[0].attrs).named(node.name, node.source)
        else:
            new[node] = rebuild(node, operands)
    plain = [new[y] for y in graph.outputs]
    outputs = _arrange_outputs(plain, options.output_layout, output_layouts(graph, layout), warnings)
    return Graph(before.inputs, _but_state(outputs, plain, graph, options), graph.output_names), warnings


def surroundings(graph: Graph, options: CompileOptions, layout: str) -> tuple[Graph, Graph]:
    """What `preprocess` puts before the model and after it, each as a graph of its own."""
    results = tuple(
        make("input", name=name, type=y.type) for name, y in zip(graph.output_names, graph.outputs, strict=True)
    )
    wanted = options.output_layout if options.preprocess else ""
    arranged = _arrange_outputs(list(results), wanted, output_layouts(graph, layout), [])
    before = _preprocessing(graph, options if options.preprocess else CompileOptions(), layout, [])
    return before, Graph(results, _but_state(arranged, results, graph, options), graph.output_names)


def _but_state(
    arranged: Sequence[Node], plain: Sequence[Node], graph: Graph, options: CompileOptions
) -> tuple[Node, ...]:
    """An output that is fed back keeps the layout of its input."""
    triples = zip(graph.output_names, plain, arranged, strict=True)
    return tuple(kept if name in options.state.values() else moved for name, kept, moved in triples)


def _preprocessing(graph: Graph, options: CompileOptions, layout: str, warnings: list[str]) -> Graph:
    """From what the caller feeds to the model's own inputs."""
    plan = {x: options.preprocess_inputs[x.name] for x in graph.inputs if x.name in options.preprocess_inputs}
    if given(options):
        plan |= dict.fromkeys(_described_inputs(graph, options, layout, warnings), options)
    fed, made = list(graph.inputs), list(graph.inputs)
    for position, x in enumerate(graph.inputs):
        if x in plan and given(plan[x]):
            try:
                fed[position], made[position] = _feed(x, own_grid(graph, x), plan[x], layout, warnings)
            except CompileError as error:
                fix = _fix_for(x.name, error.fix, options)
                raise CompileError(f'Preprocessing input "{x.name}": {error}.', fix) from None
    return Graph(tuple(fed), tuple(made), tuple(x.name for x in graph.inputs))


def given(settings: Preprocessing) -> list[str]:
    """The names of the settings that ask for anything."""
    neutral = {"mean": not any(settings.mean), "std": set(settings.std) <= {1}}
    fields = Preprocessing.model_fields
    return [key for key in fields if getattr(settings, key) != getattr(_DEFAULTS, key) and not neutral.get(key)]


def own_grid(graph: Graph, x: Node) -> Grid | None:
    """The scale and zero point of a quantised model's integer input."""
    return next((Grid(user["scale"], user["zero"]) for user in graph.users[x] if user.op == "dequantize"), None)


def axis_order(layout: str, rank: int, option: str = "input_layout") -> Order:
    """The transpose that `layout` spells: to NCHW for an image, to the model's own order otherwise."""
    order = TO_NCHW.get(layout) or tuple(map(int, layout.split(",")))
    if sorted(order) != list(range(rank)):
        raise CompileError(f'{option} "{layout}" is not an order of {rank} axes', {option: None})
    return order


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def value_range(settings: Preprocessing) -> tuple[float, float] | None:
    if not settings.input_range:
        return None
    if len(settings.input_range) != 2 or settings.input_range[0] >= settings.input_range[1]:
        raise CompileError(f"input_range must be [low, high] with low below high, not {settings.input_range}")
    return settings.input_range[0], settings.input_range[1]


def normalisation(settings: Preprocessing, channels: Dim) -> tuple[np.ndarray, np.ndarray]:
    """Mean and std, each with one value or one per channel."""
    arrays = []
    for key, values in ("mean", settings.mean or [0]), ("std", settings.std or [1]):
        if len(set(values)) > 1 and len(values) != channels:
            raise CompileError(f"{key} has {len(values)} values for {channels} channel(s). Give one, or one for each")
        if max(map(abs, values)) > 1e30 or (key == "std" and min(map(abs, values)) < 1e-30):
            raise CompileError(f"{key} is {values}, which leaves no finite result")
        arrays.append(np.array(values if len(set(values)) > 1 else values[:1], F32))
    return arrays[0], arrays[1]


def swapped_channels(channels: Dim) -> list[int]:
    if channels not in IMAGE_CHANNELS:
        raise CompileError(f"swapRB needs 3 or 4 channels, but there are {channels}", {"swapRB": False})
    return [0] if channels == 1 else [2, 1, 0] if channels == 3 else [2, 1, 0, 3]


def _unused(options: CompileOptions) -> list[str]:
    keys = given(options) + [key for key in ("output_layout", "preprocess_inputs") if getattr(options, key)]
    if not keys:
        return []
    return [
        f'"preprocess" is off, so these options have no effect on what the kmodel takes and gives: {", ".join(keys)}. '
        'Set "preprocess" to true to build them in. Calibration photos are normalised by them either way.'
    ]


def _described_inputs(graph: Graph, options: CompileOptions, layout: str, warnings: list[str]) -> list[Node]:
    """Whom the top-level settings are meant for: the first image and its twins, never token ids, noise or a state."""
    own = [x for x in graph.inputs if "draw" not in x.attrs]
    free = [x for x in own if x.name not in options.preprocess_inputs and x.name not in options.state]
    if len(own) - len(options.state) == len(free) == 1:
        return free
    real = [x for x in free if _holds_reals(x, own_grid(graph, x)) and len(options.input_shape) in (0, x.rank)]
    images = [x for x in real if x.rank == 4 and x.shape[image_layout(x.shape, layout).index("C")] in IMAGE_CHANNELS]
    chosen = [x for x in images if x.type == images[0].type] or ([] if options.preprocess_inputs else real[:1])
    if not chosen:
        warnings.append(f"These options describe none of the inputs and have no effect: {', '.join(given(options))}.")
    elif others := [x.name for x in free if x not in chosen]:
        warnings.append(
            f"The preprocessing options apply to {quoted([x.name for x in chosen])} and not to {quoted(others)}. "
            "Use preprocess_inputs to choose for each input."
        )
    return chosen


def _holds_reals(x: Node, grid: Grid | None) -> bool:
    return x.dtype.kind == "f" or grid is not None or x.dtype.name in ("uint8", "int8")


def _feed(x: Node, grid: Grid | None, settings: Preprocessing, layout: str, warnings: list[str]) -> tuple[Node, Node]:
    """The new input, and what it makes for the model in place of `x`."""
    if not _holds_reals(x, grid):
        raise InvalidNode(f"it holds {x.dtype} values, which are not pixels or measurements")
    from_model = TO_NCHW[image_layout(x.shape, layout)] if x.rank == 4 else tuple(range(x.rank))
    wanted = tuple(x.shape[axis] for axis in from_model)
    from_fed = axis_order(settings.input_layout, x.rank) if settings.input_layout else from_model
    shape: tuple[Dim, ...] = tuple(settings.input_shape or [wanted[axis] for axis in inverse(from_fed)])
    _check_shape(x, shape, from_fed, wanted)

    y = fed = make("input", name=x.name, type=TensorType(np.dtype(settings.input_type), shape)).named(x.name)
    if fed.dtype != F32:
        y = _to_float(fed, x, grid, settings, warnings).named(f"{x.name}_PreDequantize")
    y = make("transpose", y, perm=from_fed)
    axis = 1 if x.rank == 4 or (layout == "NCHW" and x.rank > 1) else x.rank - 1
    if x.rank == 3 and x.shape[axis] not in IMAGE_CHANNELS:  # an image with no batch axis
        axis = next((a for a in (2, 0) if x.shape[a] == 3), axis)
    channels = y.shape[axis] if x.rank else 1
    if settings.swapRB and channels != 1:
        y = make("gather", y, np.array(swapped_channels(channels)), axis=axis).named(f"{x.name}_SwapRB")
    if y.shape != wanted:
        y = _letterbox(y, wanted, settings.letterbox_value).named(f"{x.name}_Letterbox")
    mean, std = (
        v.reshape(-1, *[1] * (x.rank - 1 - axis)) if v.size > 1 else v.reshape(())
        for v in normalisation(settings, channels)
    )
    if mean.any():
        y = make("sub", y, mean).named(f"{x.name}_SubMean")
    if (std != 1).any():
        y = make("mul", y, np.asarray(1 / std)).named(f"{x.name}_DivStd")
    y = make("transpose", y, perm=inverse(from_model))
    if x.dtype.kind == "f":
        return fed, make("cast", y, dtype=x.dtype)
    grid = grid or Grid(1.0, 0)
    return fed, make("quantize", y, scale=grid.scale, zero=grid.zero, dtype=x.dtype)


def _check_shape(x: Node, shape: tuple[Dim, ...], from_fed: Order, wanted: tuple[Dim, ...]) -> None:
    def fits(order: Order) -> bool:
        kept = 2 if x.rank == 4 and is_static(wanted) else x.rank  # only a fixed image can be letterboxed
        return tuple(shape[axis] for axis in order)[:kept] == wanted[:kept]

    problem = f"input_shape is {list(shape)}, but the model takes {list(x.shape)}"
    if len(shape) != x.rank:
        raise CompileError(problem, {"input_shape": [1, *shape] if len(shape) + 1 == x.rank else None})
    if fits(from_fed):
        return
    if not is_static(wanted):
        remedy = "Leave input_shape out to keep its open dimensions, or fix them with input_shapes"
        raise CompileError(f"{problem}. {remedy}", {"input_shape": None})
    for name, order in TO_NCHW.items():
        if x.rank == 4 and fits(order):
            raise CompileError(f'{problem}. That shape needs input_layout "{name}"', {"input_layout": name})
    raise CompileError(f"{problem}. Only an image's height and width may differ", {"input_shape": None})


def _to_float(fed: Node, x: Node, grid: Grid | None, settings: Preprocessing, warnings: list[str]) -> Node:
    first = int(np.iinfo(fed.dtype).min)
    if not (limits := value_range(settings)):
        if x.dtype.itemsize == 1 and not {"mean", "std"} & set(given(settings)):
            grid = grid or Grid(1.0, 0)  # the model takes bytes itself, so they keep their meaning
            return make("dequantize", fed, scale=grid.scale, zero=grid.zero + first - int(np.iinfo(x.dtype).min))
        limits = first, first + 255
        warnings.append(
            f'Input "{x.name}" is fed as {fed.dtype} with no input_range, so its integers are taken as they are, '
            f"{first} to {first + 255}. Give input_range if they stand for another range, such as [0, 1]."
        )
    low, high = limits
    scale = (high - low) / 255
    if not 1e-30 < scale < 1e30:
        raise InvalidNode(f"input_range {settings.input_range} is beyond what float32 can hold")
    if low <= 0 <= high:
        return make("dequantize", fed, scale=scale, zero=first + round(-low * 255 / (high - low)))
    return make("add", make("dequantize", fed, scale=scale, zero=first), low)  # no byte is this range's zero point


def _letterbox(image: Node, wanted: Any, fill: float) -> Node:
    have, want = np.array(image.shape[2:], F32), np.array(wanted[2:], F32)
    size = [max(1, int(side)) for side in np.rint(have * (want / have).min())]  # float32, to round as nncase does
    spare = [full - side for full, side in zip(wanted[2:], size, strict=True)]
    pads = [(0, 0), (0, 0), *((gap // 2, gap - gap // 2) for gap in spare)]
    return make("pad", make("resize", image, size=size, mode="linear"), pads=pads, value=float(fill))


def _undoes(dequantize: Node, source: Node) -> bool:
    return source.op == "quantize" and all(source[key] == value for key, value in dequantize.attrs.items())


def _arrange_outputs(outputs: list[Node], wanted: str, layouts: list[str], warnings: list[str]) -> tuple[Node, ...]:
    """`layouts` are those that the outputs have."""
    if not wanted or set(layouts) == {wanted}:
        return tuple(outputs)
    if wanted in TO_NCHW:
        orders = [tuple(map(layout.index, wanted)) for layout in layouts]
    else:
        orders = [axis_order(wanted, wanted.count(",") + 1, "output_layout")] * len(outputs)
    if all(y.rank != len(orders[0]) for y in outputs):
        warnings.append(f'output_layout "{wanted}" has no effect: no output has {len(orders[0])} axes.')
    return tuple(_transposed(y, order) if y.rank == len(order) else y for y, order in zip(outputs, orders, strict=True))


def _transposed(y: Node, order: Order) -> Node:
    """An integer output is transposed while it is still float, next to the transposes that may cancel this one."""
    if y.op == "quantize":
        return rebuild(y, [make("transpose", y.inputs[0], perm=order)])
    return make("transpose", y, perm=order)


def _fix_for(name: str, fix: Mapping[str, Any], options: CompileOptions) -> Mapping[str, Any]:
    """`fix`, moved into preprocess_inputs if that is where the input's settings came from."""
    if not fix or name not in options.preprocess_inputs:
        return fix
    every = {key: value.model_dump(exclude_defaults=True) for key, value in options.preprocess_inputs.items()}
    every[name] = {key: value for key, value in {**every[name], **fix}.items() if value is not None}
    return {"preprocess_inputs": every}
