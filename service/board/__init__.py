"""All that meets a board: the scripts in `canmv/` and `linux/`, what fills them in, and the serial link."""
