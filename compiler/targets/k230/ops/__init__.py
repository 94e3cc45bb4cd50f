"""The ops that the KPU runs, one to a file. `declaration.py` says what such a file holds, and `table.py` lists them."""
