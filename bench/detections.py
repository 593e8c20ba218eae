"""Whether a detector's package finds what the float model finds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# From a model's output: a box for each candidate, as centre and size, and its score for each class.
Decoder = Callable[[Array], tuple[Array, Array]]

MAX_SCORE_ERROR = 0.05
MIN_OVERLAP = 0.5
MIN_LISTED_OVERLAP = 0.9  # Stricter, since any box of the list may be the match.


def detr(output: Array) -> tuple[Array, Array]:
    """Its logits, of which the last means no object, and then its boxes."""
    odds = np.exp(output[0, :, :-4])
    return output[0, :, -4:], (odds / odds.sum(1, keepdims=True))[:, :-1]


def yolo(output: Array) -> tuple[Array, Array]:
    return output[0, :4].T, output[0, 4:].T


def overlap(a: Array, b: Array) -> Array:
    """The intersection over the union of each pair of boxes."""
    first = np.maximum(a[:, :2] - a[:, 2:] / 2, b[:, :2] - b[:, 2:] / 2)
    last = np.minimum(a[:, :2] + a[:, 2:] / 2, b[:, :2] + b[:, 2:] / 2)
    shared = np.maximum(last - first, 0).prod(1)
    return np.asarray(shared / (a[:, 2:].prod(1) + b[:, 2:].prod(1) - shared))


def kept(decode: Decoder, threshold: float, actual: Array, wanted: Array) -> Array:
    """For each of the float model's detections, whether the same candidate has nearly its box and its score."""
    (boxes, scores), (float_boxes, float_scores) = decode(actual), decode(wanted)
    close = (np.abs(scores - float_scores) <= MAX_SCORE_ERROR) & (overlap(boxes, float_boxes) >= MIN_OVERLAP)[:, None]
    return np.asarray(close[float_scores > threshold])


def listed(actual: list[Array], wanted: list[Array], threshold: float = 0.5) -> Array:
    """The same, after suppression. Each list has boxes as corners, their scores and their classes."""
    (corners, scores, classes), (float_corners, float_scores, float_classes) = actual, wanted
    boxes, float_boxes = (np.hstack([(c[:, :2] + c[:, 2:]) / 2, c[:, 2:] - c[:, :2]]) for c in (corners, float_corners))
    found = []
    for i in np.flatnonzero(float_scores > threshold):
        alike = (classes == float_classes[i]) & (np.abs(scores - float_scores[i]) <= MAX_SCORE_ERROR)
        found.append((overlap(boxes[alike], float_boxes[[i]]) >= MIN_LISTED_OVERLAP).any())
    return np.array(found, bool)
