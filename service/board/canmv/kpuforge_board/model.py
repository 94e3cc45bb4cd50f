"""Fits a picture to the kmodel's input as calibration did, runs the kmodel, and reads its outputs."""

import nncase_runtime as nn
import ulab.numpy as np
from libs.AI2D import Ai2d

from . import decoding, files

GREY = (0.299, 0.587, 0.114)


class Model:
    def __init__(self, folder: str, settings: dict, picture_size: list) -> None:
        self.settings, self.frame = settings, settings["frame"]
        self.kpu = nn.kpu()
        self.kpu.load_kmodel(folder + "model.kmodel")
        self.ai2d = Ai2d()
        self.ai2d.set_ai2d_dtype(nn.ai2d_format.NCHW_FMT, nn.ai2d_format.NCHW_FMT, np.uint8, np.uint8)
        start, extent = self.fit(picture_size)
        scale, offset = self.frame["inner_scale"], self.frame["inner_offset"]
        self.place = decoding.Place(
            [start[axis] * scale[axis] + offset[axis] for axis in (0, 1)],
            [extent[axis] * scale[axis] for axis in (0, 1)],
            self.frame["inner_size"],
        )

    def fit(self, picture_size: list) -> tuple:
        """Sets up the resizing unit. Gives where the whole picture starts in the frame, and its size there."""
        (w, h), (width, height) = picture_size, self.frame["size"]
        start, extent = (0.0, 0.0), (width, height)
        if self.frame["fit"] == "letterbox":
            extent = max(1, min(width, w * height // h)), max(1, min(height, h * width // w))
            self.ai2d.pad([0, 0, 0, 0, 0, height - extent[1], 0, width - extent[0]], 0, [self.frame["fill"]] * 3)
        elif self.frame["fit"] == "crop":
            across, down = max(1, min(w, h * width // height)), max(1, min(h, w * height // width))
            left, top = (w - across) // 2, (h - down) // 2
            self.ai2d.crop(left, top, across, down)
            start, extent = (-left * width / across, -top * height / down), (w * width / across, h * height / down)
        self.ai2d.resize(nn.interp_method.tf_bilinear, nn.interp_mode.half_pixel)
        self.ai2d.build([1, 3, h, w], [1, 3, height, width])
        return start, extent

    def look(self, picture: np.ndarray) -> list:
        """`picture` is three planes of bytes: red, green and blue. Gives a `decoding.Found` for each result."""
        tensor = self.ai2d.run(picture)
        if not self.settings["takes_planes"]:
            tensor = nn.from_numpy(self.converted(tensor.to_numpy()))
        self.kpu.set_input_tensor(0, tensor)
        self.kpu.run()
        return decoding.decode(self.output, self.settings, self.place)

    def clear(self, overlay: object) -> None:
        overlay.clear()

    def converted(self, picture: np.ndarray) -> np.ndarray:
        """For a kmodel that wants other values or another layout. It takes the CPU a while."""
        frame, dtype = self.frame, self.settings["input_dtype"]
        (width, height), count = frame["size"], len(frame["channels"])
        planes = picture.reshape((3, height * width))
        fed = np.zeros((count, height * width), dtype=files.DTYPES[dtype])
        for index, channel in enumerate(frame["channels"]):
            plane = planes[channel] if count > 1 else planes[0] * GREY[0] + planes[1] * GREY[1] + planes[2] * GREY[2]
            plane = plane * float(frame["gain"][index]) + float(frame["offset"][index])
            if dtype != "float32":
                low, high = self.settings["input_limits"]
                plane = np.array(np.around(np.clip(plane, float(low), float(high))), dtype=files.DTYPES[dtype])
            fed[index] = plane
        if frame["layout"] == "NHWC":
            return fed.transpose().copy().reshape((1, height, width, count))
        return fed.reshape((1, count, height, width))

    def output(self, index: int) -> np.ndarray:
        """In real numbers."""
        values, port = self.kpu.get_output_tensor(index).to_numpy(), self.settings["outputs"][index]
        if port["dtype"] not in files.DTYPES:  # class numbers in 32 or 64 bits, of which the lowest 16 will do
            step = int(port["dtype"][-2:]) // 16
            return np.frombuffer(values, dtype=np.uint16)[::step].copy().reshape(tuple(port["shape"]))
        grid = self.frame["output_grids"].get(str(index))
        return (np.array(values, dtype=np.float) - grid[1]) * grid[0] if grid else values
