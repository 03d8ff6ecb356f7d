"""Time to accuracy, beside Ultralytics: the same model, starting weights, image size, cores and data.

    python benchmarks/race.py DATA... --weights yolov5n.pt --out OUT --peer-python PYTHON_WITH_ULTRALYTICS

Whole commands are timed, one after the other, and pycocotools scores each one's best weights. The peer runs on its
defaults and tuned; our side runs on its defaults. It prints tables, and draws AP against time in OUT/race.png.
`--long` adds 100 epochs a side, with the first seed.
"""

from pathlib import Path
from statistics import mean

from contest import Contest, Result, parser
from matplotlib.figure import Figure

TUNED = {
    **{"cache": "ram", "freeze": 5, "nbs": 16, "optimizer": "AdamW", "lr0": 0.002},
    **{"warmup_epochs": 0.5, "warmup_bias_lr": 0, "close_mosaic": 2, "val": False},
}
# Our entry, the peer's, the least gain in AP, and the largest share of its time.
TARGETS = [
    ("ours-10", "peer-30", 0.0, 0.2),
    ("ours-30", "peer-30", 0.03, 0.4),
    ("ours-30", "tuned-30", 0.0, 0.5),
    ("ours-100", "peer-100", 0.0, 1.0),
]
LARGEST_VALIDATION_SHARE = 0.5
Entries = dict[str, list[Result]]  # a result for each seed


def run_entry(contest: Contest, entry: str, seed: int) -> Result:
    side, epochs = entry.split("-")
    if side == "ours":
        return contest.ours(f"{entry}-seed-{seed}", "--epochs", epochs, "--seed", seed)
    return contest.peers(f"{entry}-seed-{seed}", epochs=int(epochs), seed=seed, **(TUNED if side == "tuned" else {}))


def print_tables(name: str, entries: Entries) -> None:
    ap = {entry: mean(result.ap["bbox"] for result in results) for entry, results in entries.items()}
    seconds = {entry: mean(result.seconds for result in results) for entry, results in entries.items()}
    validation = {entry: mean(map(Result.validation_s, results)) for entry, results in entries.items()}
    peak = {entry: max(result.peak_mb for result in results) for entry, results in entries.items()}
    print(f"\n| {name} | AP (by seed) | Seconds (by seed) | Images/s | One validation, s | Peak MB |\n{'|---' * 6}|")
    for entry, results in entries.items():
        aps = ", ".join(f"{result.ap['bbox']:.3f}" for result in results)
        times = ", ".join(f"{result.seconds:.0f}" for result in results)
        print(
            f"| {entry} | {ap[entry]:.3f} ({aps}) | {seconds[entry]:.0f} ({times})"
            f" | {mean(map(Result.images_per_s, results)):.1f} | {validation[entry]:.2f} | {peak[entry]:,.0f} |"
        )

    def verdict(what: str, figures: str, target: str, holds: bool) -> None:
        print(f"| {what} | {figures} | {target} | {'yes' if holds else 'no'} |")

    print(f"\n| {name} | Measured | Target | Holds |\n{'|---' * 4}|")
    for ours, peer, least_gain, largest_share in TARGETS:
        if {ours, peer} <= entries.keys():
            gain, share = ap[ours] - ap[peer], seconds[ours] / seconds[peer]
            target, holds = f"{least_gain:+.2f} in {largest_share:.0%}", gain >= least_gain and share <= largest_share
            verdict(f"{ours} against {peer}", f"AP {gain:+.3f} in {share:.1%} of its time", target, holds)
    if {"ours-30", "peer-30"} <= entries.keys():
        for what, figures, most in (
            ("Validation time", validation, LARGEST_VALIDATION_SHARE),
            ("Peak memory", peak, 1),
        ):
            share = figures["ours-30"] / figures["peer-30"]
            verdict(what, f"{share:.0%} of peer-30's", f"{most:.0%}", share <= most)


def draw(races: dict[str, Entries], path: Path) -> None:
    figure = Figure((6 * len(races), 4), layout="constrained")
    for axes, (name, entries) in zip(figure.subplots(1, len(races), squeeze=False)[0], races.items(), strict=True):
        for number, (entry, results) in enumerate(entries.items()):
            for result in results:
                curve = [(epoch["at_s"], epoch["ap"]) for epoch in result.epochs if "ap" in epoch]
                axes.plot(*zip(*curve, strict=True), f"C{number}", linewidth=1, alpha=0.6)
            ends = [(result.seconds, result.ap["bbox"]) for result in results]
            axes.plot(*zip(*ends, strict=True), f"oC{number}", label=entry)
        axes.set(title=name, xlabel="seconds", ylabel="AP (lines: own scorer; dots: pycocotools)", xlim=0, ylim=0)
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--weights", type=Path, required=True)
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options.add_argument("--entries", nargs="+", default=["ours-10", "ours-30", "peer-30", "tuned-30"])
    options.add_argument("--long", action="store_true")
    args = options.parse_args()

    contests = {data.name: Contest(args, data, "yolov5nu", args.weights) for data in args.data}
    runs = [(seed, entry) for seed in args.seeds for entry in args.entries]
    runs += [(args.seeds[0], entry) for entry in ("ours-100", "peer-100") if args.long]
    races: dict[str, Entries] = {name: {} for name in contests}
    for seed, entry in runs:  # seed by seed, so that a slow spell of the machine falls on both sides
        for name, contest in contests.items():
            races[name].setdefault(entry, []).append(run_entry(contest, entry, seed))
    for name, entries in races.items():
        print_tables(name, entries)
    draw(races, args.out / "race.png")


if __name__ == "__main__":
    main()
