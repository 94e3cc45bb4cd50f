"""Language models: decoders with a key-value cache, from an ordinary export to 8-bit weights.

A decoder is too large and too regular for the path that other models take. So it is read into a short description
(`decoder.py`), whose weights stay in the file until a layer is quantised. A target makes code for one layer of that
description, and runs it in a loop.
"""
