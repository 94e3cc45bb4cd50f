"""The KPU's layers. Each says what it computes, what part of its inputs a part of its result needs, and its code."""
