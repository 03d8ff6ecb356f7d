import cv2
import pytest
import torch
from torchvision.ops import box_convert

from yolo_accel.models.catalogue import read_weights
from yolo_accel.models.graph import folded

# The best box (centre and size), its class and its score, as YOLOv5 and as OpenCV 4.14's darknet reader give them.
THEIR_BEST = {
    "yolov5n/yolov5n.pt": ([280.72821, 236.44446, 77.86536, 34.21035], 25, 0.135000),
    "darknet/yolo-fastest-1.1.weights": ([110.37439, 207.14278, 134.99696, 69.54795], 71, 0.081098),
}


@pytest.mark.parametrize("file", THEIR_BEST)
def test_real_weights_give_what_independent_implementations_give(assets, file):
    photo = cv2.imread(str(min((assets / "data" / "aquarium" / "valid" / "images").iterdir())))
    images = torch.from_numpy(cv2.resize(photo, (320, 320))).flip(2).permute(2, 0, 1)[None] / 255
    model = folded(read_weights(assets / "reference" / file).model())
    (boxes,), (scores,) = model.head.decode(model(images))
    best, class_index = divmod(scores.argmax().item(), 80)
    box, their_class, score = THEIR_BEST[file]
    assert (model.classes[0], class_index) == ("person", their_class)
    assert scores.max().item() == pytest.approx(score, abs=1e-4)
    assert box_convert(boxes[best], "xyxy", "cxcywh").tolist() == pytest.approx(box, abs=1e-2)
