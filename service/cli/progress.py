"""What a compile shows on stderr: a bar while it runs, on a terminal, and a summary at the end."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from service.text import printable

OnProgress = Callable[[str, float], None]


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    if not sys.stderr.isatty():
        yield lambda stage, fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), *Progress.get_default_columns()[:3], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda stage, fraction: bar.update(task, description=f"{stage:<14}", completed=fraction)


def describe_port(port: Mapping[str, Any]) -> str:
    return f"{printable(port['name'])}: {port['dtype']}[{', '.join(map(str, port['shape']))}]"


def summary(report: Mapping[str, Any], output: Path | None) -> str:
    layers = report["layers"]
    on_kpu = sum(layer["placement"] == "kpu" for layer in layers)
    preset, task = report.get("preset"), report.get("task")
    rows = [("preset", f"{preset['name']}. {preset['reason']}")] if preset else []
    if task:
        rows.append(("task", task["name"] + f", {task['classes']} classes" * ((task["classes"] or 0) > 1)))
    rows += [("input", describe_port(port)) for port in report["inputs"]]
    rows += [("output", describe_port(port)) for port in report["outputs"]]
    rows.append(("layers", f"{on_kpu} on the KPU, {len(layers) - on_kpu} on the CPU"))
    rows.append(("latency", f"{report['estimate']['latency_ms']:.2f} ms (estimated, not measured on a board)"))
    for entry in report["accuracy"]:
        simulated = entry["simulator_cosine"]
        part = " in its worst part" if entry.get("parts") else ""
        text = f"{printable(entry['name'])}: error {entry['error']:.4f}{part}, cosine {entry['cosine']:.5f}"
        rows.append(("accuracy", text if simulated is None else f"{text}, {simulated:.5f} on the simulator"))
    if model := report.get("language_model"):
        rows.append(("prompt", f"{model['block_ms']:.2f} ms for each {model['block_tokens']} tokens"))
        rows.append(("text", f"perplexity {model['perplexity']:.2f} (float model: {model['float_perplexity']:.2f})"))
    if evaluation := report.get("evaluation"):
        for metric in evaluation["metrics"]:
            beside = (
                "with the float model" if metric["name"] == "agreement" else f"(float model: {metric['float']:.1%})"
            )
            rows.append(
                ("metric", f"{metric['name']} {metric['kmodel']:.1%} {beside}, on {evaluation['samples']} samples")
            )
    verdict = report.get("verdict") or {}  # an older server gives none
    if verdict:
        rows.append(("verdict", f"{verdict['level']}. {printable(verdict['reason'])}"))
    lines = [f"warning: {printable(warning)}" for warning in report["warnings"] if warning != verdict.get("reason")]
    lines.append(f"{f'Wrote {output}' if output else 'Made a kmodel'} ({report['kmodel_bytes']:,} bytes)")
    return "\n".join(lines + [f"  {label:<9}{text}" for label, text in rows])
