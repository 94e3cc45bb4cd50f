import os
import re
from importlib.util import find_spec

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports each model that it loads to its makers

# Packages that have no wheel for some machines, by the words in which their absence shows.
_ABSENCES = {
    r"simulator .{0,20}is not installed|No module named \W+_nncase": ("_nncase", "The vendor's simulator (nncase)"),
    r"No module named \W+ai_edge_litert": ("ai_edge_litert", "LiteRT"),
}


def _skipped_if_lacking(report, error, path, line):
    """A test that stops for want of such a package is skipped, with the package's name. In CI it still fails."""
    said = f"{error} {getattr(error, 'stderr', '')} {report.capstderr}" if report.failed else ""
    for words, (module, name) in _ABSENCES.items():
        if re.search(words, said) and not find_spec(module) and os.environ.get("CI", "").lower() != "true":
            report.outcome, report.longrepr = "skipped", (str(path), line, f"Skipped: {name} is not installed.")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _skipped_if_lacking((yield), call.excinfo and call.excinfo.value, item.path, (item.location[1] or 0) + 1)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skipped_if_lacking(report, report.longrepr, collector.path, 1)
