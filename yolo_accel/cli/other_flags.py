"""The flags of YOLOv3, YOLOv5 and YOLOv9, as our own. Each is translated or refused; none is dropped in silence."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from yolo_accel.cli.hyp import hyp_settings
from yolo_accel.cli.paths import run_of
from yolo_accel.config import read_recipe
from yolo_accel.errors import UserError

RENAMED = {
    "--img": ["--imgsz"],
    "--img-size": ["--imgsz"],
    "--batch": ["--batch-size"],
    "--epoch": ["--epochs"],
    "--cfg": ["--model"],
    "--device": ["--devices"],
    "--save-period": ["--keep-every"],
    "--cache-images": ["--cache"],
    "--local_rank": ["--local-rank"],
    "--adam": ["--optimizer", "adam"],
    "--cos-lr": ["--schedule", "cosine"],
    "--noval": ["--val-every", "0"],
    "--notest": ["--val-every", "0"],
    "--noautoanchor": ["--no-autoanchor"],
}
REFUSED = {
    "--rect": "Training images are always square, which keeps every step's shapes the same.",
    "--image-weights": "Every image is seen once an epoch, in an order that depends on the seed alone.",
    "--evolve": "To search for settings, start a run for each and compare their metrics.jsonl.",
    "--quad": "For larger images raise --imgsz, and cap memory with --micro-batch.",
    "--bucket": "To keep a run elsewhere, give --out a mounted folder.",
}
THEIR_BATCH = 16


class _Words:
    """A command line, from which flags are taken and to which ours are added."""

    def __init__(self, argv: list[str]) -> None:
        self.words: list[str] = []
        for word in argv:
            flag, *value = word.split("=", 1) if word.startswith("--") else [word]
            if flag in REFUSED:
                raise UserError(f"{flag} is not supported.", f"Leave it out. {REFUSED[flag]}")
            self.words += [*RENAMED.get(flag, [flag]), *value]

    def take(self, flag: str, is_value: Callable[[str], bool], most: int = 1) -> list[str] | None:
        """Remove a flag, and give the values after its last use. Other words stay, since one may be the recipe."""
        values = None
        while flag in self.words:
            start, values = self.words.index(flag), []
            for word in self.words[start + 1 : start + 1 + most]:
                if word.startswith("--") or not is_value(word):
                    break
                values.append(word)
            del self.words[start : start + 1 + len(values)]
        return values

    def switch(self, flag: str) -> bool:
        return self.take(flag, bool, most=0) is not None

    def text(self, flag: str) -> str | None:
        values = self.take(flag, lambda word: True)
        if values == []:
            raise UserError(f"{flag} needs a value.")
        return values[0] if values else None

    def numbers(self, flag: str, most: int = 1) -> list[int]:
        values = self.take(flag, lambda word: word.removeprefix("-").isdecimal(), most)
        if values == []:
            raise UserError(f"{flag} needs a whole number.")
        return [int(value) for value in values or []]


def translated(argv: list[str], say: Callable[[str], None] = lambda note: None) -> list[str]:
    """The `train` command's arguments, with only our own flags in them. It reads files, and changes nothing."""
    line = _Words(argv)
    line.numbers("--local-rank")  # the launcher that passes it also sets LOCAL_RANK
    settings = _model(line) | _sizes(line) | _habits(line, say)
    folder, hyp = _folder(line), line.text("--hyp")
    if hyp:
        recipe = read_recipe(line.words[0]) if line.words and not line.words[0].startswith("-") else {}
        settings = hyp_settings(hyp, recipe | settings, say) | settings
    added = [word for key, value in settings.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    return [*added, *folder, *line.words]  # first, so that the user's own flags prevail over a hyp file


def _model(line: _Words) -> dict[str, Any]:
    model, weights = line.text("--model"), line.text("--weights")
    # On Windows, the quotes of `--weights ''` reach the program.
    return _given(model=model or None, weights="none" if weights in ("", "''") else weights)


def _sizes(line: _Words) -> dict[str, Any]:
    sizes, frozen = line.numbers("--imgsz", most=3), line.numbers("--freeze", most=len(line.words))
    if len(set(sizes)) > 1:
        raise UserError("--img-size takes one size.", "Validate at another with `yolo-accel val RUN --imgsz N`.")
    if len(frozen) > 1 and sorted(frozen) != list(range(len(frozen))):
        raise UserError("--freeze holds only the first layers still.", "Give their number, or list them all from 0.")
    batch, passes, period = (_one(line.numbers(flag)) for flag in ("--batch-size", "--accumulate", "--keep-every"))
    if batch == -1:  # as large as fits: ours is chosen by the hardware, and is split if memory runs out
        batch = None
    if passes is not None:  # their batch is that of one pass, and ours that of a step
        batch = (THEIR_BATCH if batch is None else batch) * max(passes, 1)
    return _given(
        imgsz=_one(sizes),
        freeze=len(frozen) if len(frozen) > 1 else _one(frozen),
        batch_size=batch,
        passes=passes,
        keep_every=period and max(period, 0),
    )


def _habits(line: _Words, say: Callable[[str], None]) -> dict[str, Any]:
    optimizer, devices = line.text("--optimizer"), line.text("--devices")
    cache = line.take("--cache", lambda word: word in ("auto", "ram", "disk", "none"))
    if optimizer and (optimizer := optimizer.lower()) == "adam":
        say("Adam is run as AdamW: the two differ only in how weights decay.")
        optimizer = "adamw"
    if saves_last_only := line.switch("--nosave"):
        say("With --nosave, a run that is killed goes back to its start.")
    return _given(
        optimizer=optimizer,
        devices=(devices or "").lower().replace("cuda:", "").replace(" ", "") or None,
        cache=None if cache is None else _one(cache) or "ram",
        save_every_steps=0 if saves_last_only else None,
    )


def _folder(line: _Words) -> list[str]:
    out, project, name, exist_ok = *map(line.text, ("--out", "--project", "--name")), line.switch("--exist-ok")
    is_named = project is not None or name is not None
    if is_named and out:
        raise UserError("--out and --project or --name each name the run's folder.", "Give one or the other.")
    if is_named or (exist_ok and not out):
        out = str(Path(project or "runs/train", name or "exp"))
    # After --resume may come a run, or else the recipe of a run that the other flags name.
    resume = line.take("--resume", lambda word: not out or run_of(word) is not None)
    if resume and (run := run_of(resume[0])):
        out = str(run.path)
    elif resume:
        raise UserError(
            f"There is no run of yolo-accel at {resume[0]}.",
            "Give a run's folder, or a file in its weights folder. Other weights start a new run, with --weights.",
        )
    flags = ["--resume"] if resume is not None else ["--number-out"] if is_named and not exist_ok else []
    return [*(["--out", out] if out else []), *flags]


def _one(values: list[Any]) -> Any:
    return values[0] if values else None


def _given(**settings: Any) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
