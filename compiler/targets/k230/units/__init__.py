"""How the KPU's units are driven, where several ops share that: the PU with its weights and tiles, and ACT1."""
