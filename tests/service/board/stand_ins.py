"""CanMV's modules, as far as our scripts use them. Names, signatures and refusals follow kendryte/canmv_k230."""

from types import SimpleNamespace

import numpy as np
from PIL import Image, ImageDraw

from compiler.executor import Executor

ULAB_TYPES = [np.dtype(name) for name in ("float32", "uint8", "int8", "uint16", "int16", "bool")]
ULAB_METHODS = ("shape", "size", "reshape", "transpose", "copy", "flatten", "tolist", "sort")
RGB888, RGB565, ARGB8888, ALLOC_REF = "RGB888", "RGB565", "ARGB8888", "ALLOC_REF"


def as_in_ulab(array):
    """It has at most four axes, floats of 32 bits, and indices of 16."""
    assert array.ndim <= 4, "too many dimensions"
    return array if array.dtype in ULAB_TYPES else array.astype(np.float32 if array.dtype.kind == "f" else np.int16)


def ulab():
    shared = ("uint8", "int8", "uint16", "int16", "frombuffer", "dot", "zeros", "full", "exp", "clip", "around")
    functions = {name: getattr(np, name) for name in (*shared, "min", "max", "sum", "argmax")}
    return SimpleNamespace(float=np.float32, array=lambda x, dtype=np.float32: np.array(x, dtype), **functions)


class Wide(bytes):
    """What `to_numpy` gives for a type that ulab lacks. Only its bytes can be used."""


class Tensor:
    def __init__(self, array):
        self.array = array

    def to_numpy(self):
        assert self.array.ndim <= 4 and self.array.dtype != np.float16, "CanMV would crash"
        if self.array.dtype in ULAB_TYPES:
            return self.array.copy()
        wide = Wide(self.array.tobytes())
        wide.array = self.array.copy()
        return wide


def from_numpy(array):
    assert isinstance(array, Wide) or array.flags.c_contiguous, "CanMV takes an array's memory as it lies"
    return Tensor(array.array if isinstance(array, Wide) else array.copy())


def on_executor(kmodel, inputs):
    return Executor(kmodel).run(inputs)


class Kpu:
    def __init__(self, board):
        self.board, self.inputs, self.outputs, self.is_fresh = board, {}, [], False

    def load_kmodel(self, path):
        if not self.board.path(path).is_file():
            raise OSError("Kmodel file not exist.")
        self.kmodel = self.board.path(path).read_bytes()

    def set_input_tensor(self, index, tensor):
        self.inputs[index], self.is_fresh = tensor, False

    def run(self):
        if not self.is_fresh:
            arrays = [self.inputs[index].array for index in range(len(self.inputs))]
            self.board.fed.append([array.copy() for array in arrays])
            results, self.is_fresh = self.board.kpu(self.kmodel, arrays), True
            self.outputs = self.outputs or [Tensor(result) for result in results]
            for tensor, result in zip(self.outputs, results, strict=True):
                tensor.array = result  # an interpreter keeps its output tensors

    def get_output_tensor(self, index):
        return self.outputs[index]


class Ai2d:
    """It crops, then resizes, then pads."""

    def __init__(self, debug_mode=0):
        self.window, self.pads, self.fill = None, [0] * 8, [0] * 3

    def set_ai2d_dtype(self, input_format, output_format, input_type, output_type):
        assert (input_format, output_format, input_type, output_type) == ("NCHW", "NCHW", np.uint8, np.uint8)

    def crop(self, start_x, start_y, width, height):
        self.window = start_x, start_y, start_x + width, start_y + height

    def pad(self, paddings, pad_mode, pad_val):
        self.pads, self.fill = paddings, pad_val

    def resize(self, interp_method, interp_mode):
        pass

    def build(self, ai2d_input_shape, ai2d_output_shape):
        self.source, self.target = ai2d_input_shape, ai2d_output_shape

    def run(self, input_np):
        assert [1, *input_np.shape] == self.source
        (top, bottom, left, right), (height, width) = self.pads[4:], self.target[2:]
        picture = Image.fromarray(from_numpy(input_np).array.transpose(1, 2, 0))
        shown = picture.resize((width - left - right, height - top - bottom), Image.Resampling.BILINEAR, self.window)
        frame = Image.new("RGB", (width, height), tuple(self.fill))
        frame.paste(shown, (left, top))
        return Tensor(np.ascontiguousarray(np.asarray(frame).transpose(2, 0, 1)[None]))


class Picture:
    """`drawn` lists what is on it."""

    def __init__(self, board, pixels, format):
        self.board, self.pixels, self.format, self.drawn = board, pixels, format, []

    def width(self):
        return self.pixels.width

    def height(self):
        return self.pixels.height

    def to_rgb888(self):
        return Picture(self.board, self.pixels.convert("RGB"), RGB888)

    def to_rgb565(self):
        return Picture(self.board, self.pixels.convert("RGB"), RGB565)

    def to_numpy_ref(self):
        return np.array(self.pixels)

    def save(self, path, quality=50):
        if self.format != RGB565:
            raise OSError("current format not support save function!")
        self.pixels.save(self.board.path(path), quality=quality)

    def compress_for_ide(self):
        self.board.shown.append(list(self.drawn))

    def clear(self):
        self.drawn = []

    def copy_from(self, other):
        self.drawn = [("layer", np.array(other.pixels))]

    def _pen(self, kind, numbers, *more):
        if not all(isinstance(number, int) for number in numbers):
            raise TypeError("can't convert float to int")
        self.drawn.append((kind, *numbers, *more))
        return ImageDraw.Draw(self.pixels)

    def draw_rectangle(self, x, y, w, h, color, thickness=1):
        self._pen("rectangle", (x, y, x + w, y + h)).rectangle((x, y, x + w, y + h), None, color[1:], thickness)

    def draw_line(self, ends, color, thickness=1):
        self._pen("line", ends).line(ends, color[1:], thickness)

    def draw_circle(self, circle, color, fill=False):
        self._pen("circle", circle[:2]).circle(circle[:2], circle[2], color[1:])

    def draw_string_advanced(self, x, y, char_size, text, color):
        self._pen("text", (x, y), text).text((x, y), text, color[1:], font_size=char_size)


class PipeLine:
    """The camera sees `board.scenes`, one a frame. After the last, the user presses Stop."""

    def __init__(self, board, rgb888p_size, display_mode):
        self.board, self.scenes = board, list(board.scenes)
        self.rgb888p_size = [-(-rgb888p_size[0] // 16) * 16, rgb888p_size[1]]
        self.display_size = {"hdmi": (1920, 1080), "lcd": (800, 480)}[display_mode]

    def create(self):
        self.osd_img = Picture(self.board, Image.new("RGBA", self.display_size), ARGB8888)
        self.board.camera_is_on = True

    def get_frame(self):
        if not self.scenes:
            raise KeyboardInterrupt
        return np.ascontiguousarray(np.asarray(self.scenes.pop(0).resize(self.rgb888p_size)).transpose(2, 0, 1))

    def show_image(self):
        self.osd_img.compress_for_ide()

    def destroy(self):
        self.board.camera_is_on = False


class Yolo:
    """A class of libs.YOLO. It decodes nothing: it keeps its arguments, and gives `board.yolo_result`."""

    def __init__(self, board, name, task_type, kmodel_path, display_size, **settings):
        known = {"mode", "labels", "rgb888p_size", "model_input_size", "conf_thresh", "nms_thresh", "max_boxes_num"}
        if task_type not in board.yolo_tasks or settings.keys() - known - {"kp_num", "kp_dim"}:
            raise Exception("Please select the correct task_type parameter")
        assert board.path(kmodel_path).is_file()
        self.board, self.is_configured, board.yolo = board, False, {"class": name, "task": task_type, **settings}
        self.masks = np.full((1, display_size[1], display_size[0], 4), 7, np.uint8)

    def config_preprocess(self):
        self.is_configured = True

    def run(self, input_np):
        assert self.is_configured and list(input_np.shape[:0:-1]) == self.board.yolo["rgb888p_size"]
        return self.board.yolo_result


def modules(board):
    def picture(source, height=0, format="", alloc=None, data=None):
        if isinstance(source, str):
            return Picture(board, Image.open(board.path(source)), "JPEG")
        return Picture(board, Image.frombytes("RGBA", (source, height), data.tobytes()), format)

    def yolo_class(name):
        return lambda **settings: Yolo(board, name, **settings)

    libraries = {
        "AI2D": SimpleNamespace(Ai2d=Ai2d),
        "PipeLine": SimpleNamespace(PipeLine=lambda **settings: PipeLine(board, **settings)),
        "YOLO": SimpleNamespace(YOLOv5=yolo_class("YOLOv5"), YOLOv8=yolo_class("YOLOv8")),
    }
    runtime = SimpleNamespace(
        kpu=lambda: Kpu(board),
        from_numpy=from_numpy,
        version=lambda: "2.11.0",
        shrink_memory_pool=lambda: None,
        ai2d_format=SimpleNamespace(NCHW_FMT="NCHW"),
        interp_method=SimpleNamespace(tf_bilinear=1),
        interp_mode=SimpleNamespace(half_pixel=2),
    )
    return {
        "ulab": SimpleNamespace(numpy=ulab()),
        "ulab.numpy": ulab(),
        "nncase_runtime": runtime,
        "image": SimpleNamespace(Image=picture, ARGB8888=ARGB8888, ALLOC_REF=ALLOC_REF),
        "libs": SimpleNamespace(**libraries),
        **{f"libs.{name}": module for name, module in libraries.items()},
    }
