"""Each metric beside an outside implementation, on random answers that lie near random labels."""

import faster_coco_eval
import numpy as np
import pytest
import shapely
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import accuracy_score, jaccard_score, top_k_accuracy_score

from compiler.evaluation.metrics import PixelOverlap, Precision, TopK
from compiler.tasks.answers import Objects

SIZE = 96, 64
SQUARE = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) / 2


def objects(centres, sides, angles, joints, scores, classes):
    boxes = np.c_[centres - sides / 2, centres + sides / 2]
    turns = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    corners = centres[:, None] + SQUARE * sides[:, None] @ turns
    y, x = np.indices(SIZE[::-1])
    ovals = [np.hypot((x - c[0]) / s[0], (y - c[1]) / s[1]) < 0.5 for c, s in zip(centres, sides, strict=True)]
    return Objects(boxes, scores, classes, joints, corners, lambda size: iter(ovals))


def photos(seed):
    random = np.random.default_rng(seed)
    for _ in range(12):
        count = random.integers(5)
        centres, sides = random.uniform(15, 50, (count, 2)), random.uniform(10, 30, (count, 2))
        angles, classes = random.uniform(0, 3, count), random.integers(3, size=count)
        joints = np.dstack(
            [centres[:, None] + random.normal(0, 5, (count, 17, 2)), random.integers(3, size=(count, 17))]
        )
        copies = random.integers(max(count, 1), size=2 * count)
        near = (
            x[copies] + random.normal(0, s, x[copies].shape) for x, s in ((centres, 1.5), (sides, 1.5), (angles, 0.1))
        )
        moved = joints[copies] + random.normal(0, 1, (2 * count, 17, 3)) * (1, 1, 0)
        scores = np.sort(random.random(2 * count).astype("f"))[::-1]
        answer = objects(*near, moved, scores, np.where(random.random(2 * count) < 0.8, classes[copies], 3))
        yield answer, objects(centres, sides, angles, joints, np.ones(count), classes)


def as_coco(library, sides, area_share):
    rows = []
    for image, found in enumerate(sides):
        for at, mask in enumerate(found.masks(SIZE)):
            size = found.boxes[at, 2:] - found.boxes[at, :2]
            row = {"id": len(rows) + 1, "image_id": image, "category_id": int(found.classes[at]), "iscrowd": 0}
            row |= {
                "bbox": [*found.boxes[at, :2], *size],
                "area": size.prod() * area_share,
                "score": float(found.scores[at]),
            }
            row |= {"keypoints": found.keypoints[at].ravel().tolist(), "num_keypoints": 17}
            rows.append(
                row | {"segmentation": rle.encode(np.asfortranarray(mask, np.uint8)), "corners": found.corners[at]}
            )
    whole = library()
    images = [{"id": image, "width": SIZE[0], "height": SIZE[1]} for image in range(len(sides))]
    whole.dataset = {"images": images, "categories": [{"id": kind} for kind in range(4)], "annotations": rows}
    whole.createIndex()
    return whole


class ExactlyRotated(COCOeval):
    def computeIoU(self, image, kind):
        found = sorted(self._dts[image, kind], key=lambda row: -row["score"])
        ours, theirs = ([shapely.Polygon(row["corners"]) for row in rows] for rows in (found, self._gts[image, kind]))
        return np.array([[(a & b).area / (a | b).area for b in theirs] for a in ours])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "theirs"), [("box", "bbox"), ("mask", "segm"), ("keypoint", "keypoints"), ("rotated", "bbox")]
)
def test_mean_precision_is_that_of_a_library_that_sees_the_whole_set(kind, theirs, seed):
    tally, pairs = Precision(kind), list(photos(seed))
    for answer, truth in pairs:
        tally.add(answer, truth, SIZE)
    library, judge = (
        (COCO, ExactlyRotated) if kind == "rotated" else (faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster)
    )
    found, labels = (as_coco(library, sides, 0.53 if kind == "keypoint" else 1) for sides in zip(*pairs, strict=True))
    scores = judge(labels, found, theirs)
    scores.evaluate(), scores.accumulate(), scores.summarize()
    assert 0.1 < scores.stats[0] < 0.9
    assert list(tally.results().values()) == pytest.approx(
        scores.stats[1::-1], abs=0.005 if kind == "rotated" else 1e-9
    )


def test_top_1_and_top_5_are_scikit_learns():
    random, tally = np.random.default_rng(0), TopK()
    truths = random.integers(12, size=200)
    answers = random.random((200, 12)) + 0.3 * np.eye(12)[truths]
    for answer, truth in zip(answers, np.eye(12)[truths], strict=True):
        tally.add(answer, truth, SIZE)
    assert tally.results() == pytest.approx({f"top{k}": top_k_accuracy_score(truths, answers, k=k) for k in (1, 5)})


def test_the_overlap_of_semantic_masks_is_scikit_learns():
    random, tally = np.random.default_rng(0), PixelOverlap()
    truths = random.integers(-1, 4, (5, 20, 30))
    answers = np.where(random.random(truths.shape) < 0.7, truths.clip(0), random.integers(5, size=truths.shape))
    for answer, truth in zip(answers, truths, strict=True):
        tally.add(answer, truth, SIZE)
    pair = truths[truths >= 0], answers[truths >= 0]
    wanted = {"miou": jaccard_score(*pair, average="macro"), "pixel_accuracy": accuracy_score(*pair)}
    assert tally.results() == pytest.approx(wanted)
