"""How each op becomes calls of the stock kernels, avoiding those that are wrong on the simulator or the board."""
