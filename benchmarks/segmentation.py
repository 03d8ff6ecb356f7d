"""Mask AP and images a second, beside Ultralytics: yolov5nu from YOLOv5n's COCO-trained body, each side's defaults.

    python benchmarks/segmentation.py DATA --weights yolov5n.pt --out OUT --peer-python PYTHON_WITH_ULTRALYTICS

Each side validates only after the last epoch, and pycocotools scores its saved results.
Speed is over all training steps.
"""

from pathlib import Path

from contest import Contest, parser


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--weights", type=Path, required=True)
    options.add_argument("--epochs", type=int, default=30)
    args = options.parse_args()
    for data in args.data:
        contest = Contest(args, data, "yolov5nu", args.weights, "segment")
        results = {
            "Ultralytics": contest.peers("peer", epochs=args.epochs, val=False),
            "yolo-accel": contest.ours("ours", "--epochs", args.epochs, "--val-every", 0),
        }
        for side, result in results.items():
            scores = f"box AP {result.ap['bbox']:.3f}, mask AP {result.ap['segm']:.3f}"
            print(f"{side}: {scores}, {result.images_per_s():.1f} images/s, {result.seconds:.0f} s in all")


if __name__ == "__main__":
    main()
