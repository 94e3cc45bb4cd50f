"""CanMV's own YOLO classes, whose decoders are in C. They fit only the usual heads, so the settings name one."""

import image
import ulab.numpy as np

from .decoding import Found, turn


def load(folder: str, settings: dict, picture_size: list, overlay: object) -> object:
    """None if no class fits the model, or if this firmware's does not know the task yet."""
    task, screen = settings["task"], [overlay.width(), overlay.height()]
    if not settings["canmv_class"] or screen[0] % 16:
        return None
    pose = {"kp_num": task["keypoints"][0], "kp_dim": task["keypoints"][1]} if task["keypoints"] else {}
    try:
        from libs import YOLO

        yolo = getattr(YOLO, settings["canmv_class"])(
            task_type=task["name"],
            mode="video",
            kmodel_path=folder + "model.kmodel",
            labels=[""] * task["classes"],  # it needs only their number
            rgb888p_size=picture_size,
            model_input_size=settings["frame"]["size"],
            display_size=screen,
            conf_thresh=settings["least_score"],
            nms_thresh=settings["most_overlap"],
            max_boxes_num=settings["most_objects"],
            **pose,
        )
    except Exception as error:  # it refuses a task with a plain Exception
        print("Decoding in Python, as CanMV's YOLO class said:", error)
        return None
    yolo.config_preprocess()
    return CanmvYolo(yolo, task, screen)


class CanmvYolo:
    """It has the methods of `model.Model`."""

    def __init__(self, yolo: object, task: dict, screen: list) -> None:
        self.yolo, self.task, self.screen = yolo, task, screen

    def look(self, picture: np.ndarray) -> list:
        result, (width, height), found = self.yolo.run(picture), self.screen, []
        for index, place in enumerate(result[0]):
            one = Found(int(result[1][index]), result[2][index])
            found.append(one)
            if self.task["name"] == "obb":
                turn(one, [(place[at] / width, place[at + 1] / height) for at in range(0, 8, 2)])
                continue
            x, y, w, h = place.tolist()
            one.box = [x / width, y / height, (x + w) / width, (y + h) / height]
            if self.task["keypoints"]:
                values, step = result[3][index].tolist(), self.task["keypoints"][1]
                for at in range(0, len(values), step):
                    one.keypoints.append(
                        (values[at] / width, values[at + 1] / height, values[at + 2] if step > 2 else 1)
                    )
        return found

    def clear(self, overlay: object) -> None:
        """The class paints the masks itself, on a layer of its own."""
        if self.task["name"] == "segment":
            width, height = self.screen
            overlay.copy_from(image.Image(width, height, image.ARGB8888, alloc=image.ALLOC_REF, data=self.yolo.masks))
        else:
            overlay.clear()
