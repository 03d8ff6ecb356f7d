"""Images a second and peak memory, beside Ultralytics: no weights, every layer trained, mosaic on, the same batch.

    python benchmarks/throughput.py DATA --out OUT --peer-python PYTHON_WITH_ULTRALYTICS

On a GPU, add `--imgsz 640 --models yolov5nu yolov5lu --cores 0 2`: each model with all the cores, and with Colab's two.
`--models yolov9t:yolo26n` sets one of our models beside another of the peer's. The first epoch, which warms both sides
up, is left out of the speed. Options that are not known here go to our `train`.
"""

import itertools
import os

from contest import Contest, parser


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=["yolov5nu"])
    options.add_argument("--cores", nargs="+", type=int, default=[0], help="0 for all")
    options.add_argument("--epochs", type=int, default=3)
    options.add_argument("--batch-size", type=int, default=16)
    args, our_options = options.parse_known_args()
    every_core = sorted(os.sched_getaffinity(0))

    print("| Data | Model | Cores | Our images/s | Peer's | Ratio | Our peak MB | Peer's | Our wait for data |")
    print("|---" * 9 + "|")
    for data, models, cores in itertools.product(args.data, args.models, args.cores):
        os.sched_setaffinity(0, every_core[: cores or None])
        model, _, peers_model = models.partition(":")
        contest, name = Contest(args, data, model, None), f"{model}-{peers_model}-{cores}"
        sizes = ["--epochs", args.epochs, "--batch-size", args.batch_size]
        ours = contest.ours(f"ours-{name}", *sizes, "--close-mosaic", 0, *our_options)
        peer = contest.peers(f"peer-{name}", peers_model, epochs=args.epochs, batch=args.batch_size, close_mosaic=0)
        speeds = ours.images_per_s(1), peer.images_per_s(1)
        spent = {part: sum(epoch["seconds"][part] for epoch in ours.epochs[1:]) for part in ("data", "compute", "sync")}
        print(
            f"| {data.name} | {models} | {cores or len(every_core)} | {speeds[0]:.1f} | {speeds[1]:.1f}"
            f" | {speeds[0] / speeds[1]:.2f} | {ours.peak_mb:,.0f} | {peer.peak_mb:,.0f}"
            f" | {spent['data'] / sum(spent.values()):.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
