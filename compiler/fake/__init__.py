"""The fake-quant stage: the KPU's own operations and layouts, still in float, so that they can be calibrated."""
