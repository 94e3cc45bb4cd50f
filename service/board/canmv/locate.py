import os
import sys

MARK = "@mark@"
PLAIN_FILE = 0x8000


def find_folder(folders: list, depth: int) -> str:
    """Where the files that came with this script are. CanMV does not tell a script its own path."""
    inner = []
    for folder in folders:
        try:
            names = os.listdir(folder)
        except OSError:
            continue
        if "mark.txt" in names:
            with open(folder + "/mark.txt") as file:
                if file.read().strip() == MARK:
                    return folder + "/"
        inner += [folder + "/" + entry[0] for entry in os.ilistdir(folder) if entry[1] != PLAIN_FILE]
    if not depth:
        raise OSError("The folder that this script came in is not on the SD card. Copy all of it there.")
    return find_folder(inner, depth - 1)


FOLDER = find_folder(["/sdcard", "/data"], 2)
sys.path.insert(0, FOLDER[:-1])
