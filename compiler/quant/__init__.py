"""Quantisation: from the fake-quant graph and calibration data, or a scheme, to integer layers."""
