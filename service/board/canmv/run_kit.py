"""Runs kpuforge's test kit on a CanMV K230, and writes result.txt. If the board hangs, reset it and run this again."""

from locate import FOLDER

from kpuforge_board.kit import run

run(FOLDER)
