"""Runs the model on one photo on a CanMV K230. It prints what it finds, and draws that in result.jpg and in the IDE."""

from locate import FOLDER

import image

from kpuforge_board import drawing, files
from kpuforge_board.model import Model

PHOTO = FOLDER + "photo.jpg"


def main() -> None:
    settings = files.read_json(FOLDER + "settings.json")
    photo = image.Image(PHOTO).to_rgb888()
    width, height = photo.width(), photo.height()
    planes = photo.to_numpy_ref().reshape((height * width, 3)).transpose().copy()
    found = Model(FOLDER, settings, [width, height]).look(planes.reshape((3, height, width)))
    for one in found:
        box = [round(share * side) for share, side in zip(one.box or (), (width, height) * 2)]
        print(drawing.caption(one, settings["labels"]), box or "")
    drawing.draw(photo, found, settings["labels"])
    photo.to_rgb565().save(FOLDER + "result.jpg", quality=90)  # RGB888 cannot be saved
    photo.compress_for_ide()
    print("Found", len(found), "and wrote", FOLDER + "result.jpg")


main()
