"""What a compile shows on stderr: a bar while it runs, on a terminal, and a summary at the end."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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


def printable(text: str) -> str:
    """A name from a model file must not be able to steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def summary(report: Mapping[str, Any], output: Path) -> str:
    layers = report["layers"]
    on_kpu = sum(layer["placement"] == "kpu" for layer in layers)
    rows = [("input", describe_port(port)) for port in report["inputs"]]
    rows += [("output", describe_port(port)) for port in report["outputs"]]
    rows.append(("layers", f"{on_kpu} on the KPU, {len(layers) - on_kpu} on the CPU"))
    rows.append(("latency", f"{report['estimate']['latency_ms']:.2f} ms (estimated, not measured on a board)"))
    for entry in report["accuracy"]:
        simulated = entry["simulator_cosine"]
        text = f"{printable(entry['name'])}: cosine {entry['cosine']:.5f} to the float model"
        rows.append(("accuracy", text if simulated is None else f"{text}, {simulated:.5f} on the simulator"))
    lines = [f"warning: {printable(warning)}" for warning in report["warnings"]]
    lines.append(f"Wrote {output} ({report['kmodel_bytes']:,} bytes)")
    return "\n".join(lines + [f"  {label:<9}{text}" for label, text in rows])
