"""Shows the camera on a CanMV K230, with the model's results drawn on it. settings.json has what can be changed."""

from locate import FOLDER

import gc
import os

from libs.PipeLine import PipeLine

from kpuforge_board import canmv_yolo, drawing, files
from kpuforge_board.model import Model

HDMI_BOARDS = ("k230_canmv", "k230_canmv_v3p0", "k230_canmv_dongshanpi")


def main() -> None:
    settings = files.read_json(FOLDER + "settings.json")
    display, size = settings["display"], settings["camera_size"]
    if display == "auto":
        display = "hdmi" if os.uname()[-1] in HDMI_BOARDS else "lcd"
    camera = PipeLine(rgb888p_size=size, display_mode=display)
    camera.create()
    try:
        size, overlay = camera.rgb888p_size, camera.osd_img
        model = canmv_yolo.load(FOLDER, settings, size, overlay) or Model(FOLDER, settings, size)
        while True:
            frame = camera.get_frame()
            found = model.look(frame)  # here is the place to act on what was found
            model.clear(overlay)
            drawing.draw(overlay, found, settings["labels"])
            camera.show_image()
            gc.collect()
    finally:
        camera.destroy()


main()
