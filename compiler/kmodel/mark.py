"""Which compiler made a kmodel. The runtime finds its sections by name, and passes over any other."""

from dataclasses import replace
from importlib.metadata import version

from compiler.kmodel.records import Kmodel, Module

SECTION = ".producer"
MAX_BYTES = 200


def marked(module: Module) -> Module:
    return replace(module, sections={**module.sections, SECTION: f"kpuforge {version('kpuforge')}".encode()})


def producer(kmodel: Kmodel) -> str | None:
    """Such as "kpuforge 0.2.0". nncase leaves no mark, and neither did kpuforge's first release."""
    marks = (module.sections[SECTION] for module in kmodel.modules if SECTION in module.sections)
    return next((mark[:MAX_BYTES].decode(errors="replace") for mark in marks), None)
