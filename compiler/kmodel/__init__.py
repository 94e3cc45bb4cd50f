"""The kmodel container, version 7."""

from compiler.kmodel.mark import marked, producer
from compiler.kmodel.reader import read_kmodel
from compiler.kmodel.records import Function, Kmodel, Module, Tensor
from compiler.kmodel.writer import KpuFunction, kpu_module, write_kmodel

__all__ = [
    "Function",
    "Kmodel",
    "KpuFunction",
    "Module",
    "Tensor",
    "kpu_module",
    "marked",
    "producer",
    "read_kmodel",
    "write_kmodel",
]
