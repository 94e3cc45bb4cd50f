"""What a model is for, and how its outputs become answers: classes, boxes, masks and keypoints."""
