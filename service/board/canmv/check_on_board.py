"""Loads the kmodel on a CanMV K230, compares its outputs with the expected ones, and times it."""

from locate import FOLDER

from kpuforge_board.check import check

print(check(FOLDER))
