"""Draws what was found on a photo, or on the clear layer over the camera's picture."""

from .decoding import Found

COLOURS = (
    (255, 56, 56), (0, 200, 90), (40, 130, 255), (255, 190, 0), (230, 70, 230), (0, 210, 210),
    (255, 125, 40), (160, 220, 0), (160, 110, 255), (255, 140, 170), (190, 150, 100),
)  # fmt: skip
SKELETON = (
    (0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10),
    (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16),
)  # fmt: skip
"""Of COCO's 17 keypoints."""
SEEN = 0.5


def caption(one: Found, labels: list) -> str:
    return "%s %.2f" % (labels[one.number] if 0 <= one.number < len(labels) else one.number, one.score)


def draw(picture: object, found: list, labels: list) -> None:
    width, height = picture.width(), picture.height()
    pen, letters = max(2, height // 240), max(14, height // 24)

    def at(point: tuple) -> tuple:
        return round(point[0] * width), round(point[1] * height)

    def line(start: tuple, end: tuple, colour: tuple, thickness: int = pen) -> None:
        picture.draw_line(at(start) + at(end), color=colour, thickness=thickness)

    for rank, one in enumerate(found):
        colour = (255,) + COLOURS[one.number % len(COLOURS)]
        for left, top, right, bottom in one.strokes:  # hatched, so that the picture shows through
            middle = (top + bottom) / 2
            line((left, middle), (right, middle), colour, max(1, int((bottom - top) * height / 2)))
        x, y = at(one.box) if one.box else (letters // 2, (rank * 5 + 6) * letters // 4)
        if one.corners:
            for index in range(4):
                line(one.corners[index - 1], one.corners[index], colour)
        elif one.box:
            right, bottom = at(one.box[2:])
            picture.draw_rectangle(x, y, right - x, bottom - y, color=colour, thickness=pen)
        points = one.keypoints
        for start, end in SKELETON if len(points) == 17 else ():
            if min(points[start][2], points[end][2]) > SEEN:
                line(points[start], points[end], colour)
        for point in points:
            if point[2] > SEEN:
                picture.draw_circle(at(point) + (pen + 1,), color=(255, 255, 255, 255), fill=True)
        picture.draw_string_advanced(max(x, 0), max(y - letters - pen, 0), letters, caption(one, labels), color=colour)
