"""`models`."""

from yolo_accel.terminal import table

COCO_CLASSES = 80


def models() -> None:
    """List the built-in models, their sizes, and where their weights come from."""
    from yolo_accel.models.catalogue import NAMED, weights_origin
    from yolo_accel.models.graph import Detector, parameter_count

    rows = []
    for name, architecture in NAMED.items():
        model = Detector(architecture, [""] * COCO_CLASSES)
        head = "anchors" if architecture.head.block == "Anchor" else "anchor-free"
        rows.append((name, f"{parameter_count(model):,}", head))
    lines = table(("model", "parameters", "head"), rows).splitlines()
    for line, origin in zip(lines, ["COCO weights", *map(weights_origin, NAMED)], strict=True):
        print(f"{line}  {origin}")
    print(f"\nSizes are for {COCO_CLASSES} classes. A file that you fetch goes after --weights.")
    print("Any anchor-free model learns masks as NAME-seg, or with --task segment.")
    print("--model also takes timm/NAME (ImageNet weights), a darknet .cfg, and a YOLOv5 or YOLOv9 yaml.")
