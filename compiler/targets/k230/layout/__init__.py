"""Fitting tensors of any rank to the KPU's four axes."""
