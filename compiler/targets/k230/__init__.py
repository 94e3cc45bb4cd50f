"""The K230 back end: integer layers in, KPU machine code out."""
