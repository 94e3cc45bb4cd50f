"""The text form of a graph, for dumps and tests. Lines carry source names, so that two dumps diff well."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

from compiler.ir.graph import Graph, Node


def to_text(graph: Graph) -> str:
    labels: dict[Node, str] = {}
    taken: Counter[str] = Counter()
    lines = []
    for node in graph.nodes:
        if node.is_const:
            labels[node] = f"{quote(node.name)}:{node['value']}" if node.name else str(node["value"])
            continue
        stem = quote(node.name or node.op)
        taken[stem] += 1
        labels[node] = f"%{stem}" + (f"~{taken[stem]}" if taken[stem] > 1 else "")
        arguments = [labels[x] for x in node.inputs]
        arguments += [f"{key}={_show(value)}" for key, value in node.attrs.items() if node.op != "input"]
        comment = f"  # {quote(node.source)}" if node.source else ""
        lines.append(f"{labels[node]}: {node.type} = {node.op}({', '.join(arguments)}){comment}")
    results = (f"{quote(name)}={labels[y]}" for name, y in zip(graph.output_names, graph.outputs, strict=True))
    return "\n".join([*lines, f"return {', '.join(results)}", ""])


def quote(name: str) -> str:
    """A user's name as one token of a listing."""
    return name if re.fullmatch(r"[\w./:-]+", name) else json.dumps(name, ensure_ascii=False)


def _show(value: Any) -> str:
    if type(value) is tuple:
        return "[" + ",".join(map(_show, value)) + "]"
    return f"{value:.7g}" if isinstance(value, float) else str(value)
