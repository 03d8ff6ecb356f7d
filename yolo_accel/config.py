"""Every training option, declared once. The command line, recipes and the reference page all come from here."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta

from yolo_accel.data.options import DataOptions
from yolo_accel.errors import UserError

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
UnderOne = Annotated[float, Meta(ge=0, lt=1)]
Ratio = Annotated[float, Meta(gt=1, le=100)]
Angle = Annotated[float, Meta(ge=0, le=180)]
Task = Literal["detect", "segment"]


def _group(name: str) -> Any:
    return lambda description: Meta(description=description, extra={"group": name})


_model, _run, _optim, _loss, _augment, _machine, _safety = map(
    _group, ("Model", "Run", "Optimisation", "Loss", "Augmentation", "Machine", "Faults")
)


class Config(DataOptions, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`None` means that the value is chosen when the run starts (see `defaults.py`) and recorded in the run."""

    model: Annotated[
        str | None, _model("A name from `models`, a .cfg or .yaml, or timm/NAME. Default: the weights', or yolov9t.")
    ] = None
    weights: Annotated[str | None, _model("A file, a run, a Hub id, or `none`. Default: the published ones.")] = None
    task: Annotated[Task | None, _model("Boxes, or boxes and masks. Default: the model's, or the weights'.")] = None
    imgsz: Annotated[Count, _model("Side of the square input, in pixels: a multiple of the model's stride.")] = 640
    freeze: Annotated[
        Whole | None, _model("Leave this many of the first layers as they are. Default: some, in a short fine-tuning.")
    ] = None
    freeze_bn: Annotated[bool, _model("Keep every BatchNorm's statistics as they are.")] = False

    out: Annotated[str | None, _run("The run's folder. Default: a new numbered one under runs/.")] = None
    number_out: Annotated[bool, _run("If --out is taken, add a number to its name.")] = False
    epochs: Annotated[Count, _run("Passes over the training images.")] = 50
    seed: Annotated[Whole, _run("Decides the first weights, the order of samples and the augmentation.")] = 0
    val_every: Annotated[
        Whole | None, _run("Validate every so many epochs, and after the last; 0 for only then. Default: by its cost.")
    ] = None
    patience: Annotated[Whole, _run("Stop after this many epochs without a better AP; 0 for never.")] = 0
    save_every_steps: Annotated[Whole | None, _run("Save by steps; 0 for only at the end. Default: by time.")] = None
    keep_every: Annotated[Whole, _run("Also keep the weights of every so many epochs; 0 for none.")] = 0
    time_limit: Annotated[Amount | None, _run("Save and stop after this many seconds.")] = None
    tracker: Annotated[
        str | None, _run("Also log to `tensorboard`, `wandb`, `mlflow` or a `module:Class`: several with commas.")
    ] = None

    batch_size: Annotated[Count | None, _optim("Images in a step, over all ranks. Default: by hardware and data.")] = (
        None
    )
    optimizer: Annotated[Literal["adamw", "sgd", "muon"], _optim("The optimizer.")] = "muon"
    lr: Annotated[Amount | None, _optim("Peak learning rate. Default: by optimizer and batch size.")] = None
    final_lr: Annotated[Fraction, _optim("The last learning rate, as a share of the peak.")] = 0.02
    pretrained_lr: Annotated[Amount, _optim("The rate of layers that start trained, as a share of the rest's.")] = 0.5
    schedule: Annotated[Literal["linear", "cosine"], _optim("How the learning rate falls.")] = "linear"
    warmup_epochs: Annotated[Amount | None, _optim("Length of the warm-up. Default: 5% of the run, at most 3.")] = None
    momentum: Annotated[UnderOne, _optim("Momentum, or Adam's first beta.")] = 0.9
    weight_decay: Annotated[Amount | None, _optim("Decay of weight matrices. Default: by optimizer.")] = None
    clip_norm: Annotated[Amount, _optim("Largest gradient norm; 0 for no clipping.")] = 10.0
    ema_span: Annotated[Fraction, _optim("Weights are averaged over this share of the steps so far.")] = 0.05

    box_gain: Annotated[Amount | None, _loss("Weight of the CIoU loss. Default: 7.5, or 0.05 with anchors.")] = None
    class_gain: Annotated[Amount | None, _loss("Weight of the class loss. Default: 1, or 0.5 with anchors.")] = None
    distribution_gain: Annotated[Amount, _loss("Without anchors: weight of the distribution loss.")] = 1.5
    mask_gain: Annotated[Amount, _loss("With masks: weight of the mask loss.")] = 7.5
    object_gain: Annotated[Amount, _loss("With anchors: weight of the objectness loss.")] = 1.0
    class_positive_weight: Annotated[Amount, _loss("Cost of a missed class, against a false one.")] = 1.0
    object_positive_weight: Annotated[Amount, _loss("With anchors: cost of a missed object, against a false one.")] = (
        1.0
    )
    label_smoothing: Annotated[Fraction, _loss("Moves class targets this share of the way to a half.")] = 0.0
    anchor_ratio: Annotated[Ratio, _loss("An anchor trains on boxes whose sides are within this factor.")] = 4.0
    autoanchor: Annotated[bool, _loss("Refit anchors that cover under 98% of the training boxes.")] = True

    mosaic: Annotated[Fraction, _augment("Chance that a sample is four images.")] = 1.0
    close_mosaic: Annotated[
        Whole | None, _augment("Last epochs with no mosaic, mixup or copy-paste. Default: up to 10, by epochs.")
    ] = None
    mixup: Annotated[Fraction, _augment("Chance that a sample is blended with another.")] = 0.0
    copy_paste: Annotated[Fraction, _augment("With masks: chance that another sample's objects are pasted in.")] = 0.0
    scale: Annotated[UnderOne | None, _augment("Largest change of size. Default: up to 0.5, by epochs.")] = None
    translate: Annotated[Fraction, _augment("Largest shift, as a share of the side.")] = 0.1
    degrees: Annotated[Angle, _augment("Largest rotation.")] = 0.0
    shear: Annotated[Annotated[float, Meta(ge=0, le=40)], _augment("Largest shear, in degrees.")] = 0.0
    perspective: Annotated[Annotated[float, Meta(ge=0, le=0.001)], _augment("Largest tilt, per pixel at 640.")] = 0.0
    hsv_h: Annotated[Fraction, _augment("Largest change of hue, in turns.")] = 0.015
    hsv_s: Annotated[Fraction | None, _augment("Largest change of saturation. Default: up to 0.7, by epochs.")] = None
    hsv_v: Annotated[Fraction | None, _augment("Largest change of brightness. Default: up to 0.4, by epochs.")] = None
    fliplr: Annotated[Fraction, _augment("Chance of a left-right flip.")] = 0.5
    flipud: Annotated[Fraction, _augment("Chance of an up-down flip.")] = 0.0
    multi_scale: Annotated[bool, _augment("Vary the input's side between half and 1.5 times imgsz.")] = False

    devices: Annotated[
        str | None, _machine("Which of the visible GPUs to use, such as 0,1, or `cpu`. Default: all.")
    ] = None
    processes: Annotated[Count | None, _machine("Ranks to start. Default: one for each GPU, or one.")] = None
    threads: Annotated[Count | None, _machine("Compute threads in a rank. Default: its share of the cores.")] = None
    workers: Annotated[Whole | None, _machine("Image-decoding threads in a rank, capped to its cores.")] = None
    micro_batch: Annotated[Count | None, _machine("Most images that a rank holds at once; the rest accumulate.")] = None
    passes: Annotated[Count, _machine("Accumulate each step over at least this many passes.")] = 1
    precision: Annotated[
        Literal["fp32", "fp16", "bf16"] | None, _machine("Default: the launcher's, or else the fastest here.")
    ] = None
    sync_bn: Annotated[bool, _machine("Share BatchNorm statistics among GPUs.")] = False
    cuda_graphs: Annotated[bool, _machine("On a GPU, record the step once and replay it.")] = False
    deterministic: Annotated[bool, _machine("Make a GPU's bits repeatable, at some cost in speed.")] = False

    stall_timeout: Annotated[Amount, _safety("Seconds without progress that abort a run; 0 for never.")] = 120.0
    max_restarts: Annotated[Whole, _safety("Restarts in a row with no progress in between.")] = 3


def validated(settings: Mapping[str, Any], origin: str = "the options") -> Config:
    for key in settings:
        if key not in Config.__struct_fields__:
            close = difflib.get_close_matches(str(key), Config.__struct_fields__, n=1)
            remedy = f"Did you mean `{close[0]}`?" if close else "`yolo-accel train --help` lists the options."
            raise UserError(f"Unknown key `{key}` in {origin}.", remedy)
    if (devices := settings.get("devices")) is not None:
        if not re.fullmatch(r"cpu|\d+(,\d+)*", str(devices)):
            raise UserError(f"`devices` cannot be {devices!r} in {origin}.", "Give GPU numbers, such as 0,1, or `cpu`.")
        settings = {**settings, "devices": str(devices)}  # YAML reads one GPU as a number
    for name in str(settings.get("tracker") or "none").split(","):
        if not re.fullmatch(r"tensorboard|wandb|mlflow|none|[\w.]+:\w+", name.strip()):
            raise UserError(
                f"Cannot find the tracker {name!r}, named in {origin}.",
                "Give tensorboard, wandb, mlflow or `module:Class`, several with commas, or `none`.",
            )
    try:
        return msgspec.convert(settings, Config, strict=False)  # not strict: YAML reads 1e-3 as text
    except msgspec.ValidationError as error:
        problem, key = re.fullmatch(r"(.*) - at `\$\.(\w+)`", str(error), re.S).groups()  # type: ignore[union-attr]
        raise UserError(
            f"`{key}` cannot be {settings[key]!r} in {origin}: {problem}.",
            "`yolo-accel train --help` says what each option takes.",
        ) from None


def built_in(folder: str) -> Path:
    """`recipes` or `accelerate_configs`: inside an installed package, beside the package in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def read_recipe(recipe: str | Path) -> dict[str, Any]:
    """The settings in a YAML file or a built-in recipe."""
    known = {path.stem: path for path in sorted(built_in("recipes").glob("*.yaml"))}
    path = Path(recipe) if Path(recipe).is_file() else known.get(str(recipe).removesuffix(".yaml"))
    if path is None:
        raise UserError(
            f"There is no recipe {recipe}.", f"Give a YAML file or one of: {', '.join(known)}. Data goes after --data."
        )
    try:
        settings = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the recipe {path}: {error}") from None
    if not isinstance(settings, dict):
        raise UserError(f"The recipe {path} is not a list of `key: value` lines.")
    if "names" in settings:
        raise UserError(f"{path} describes a data set, not a recipe.", f"Give it as --data {path}.")
    config = validated(settings, str(path))
    settings = {key: getattr(config, key) for key in settings}
    for key in ("data", "weights", "model"):
        if settings.get(key) and not Path(settings[key]).exists() and (path.parent / settings[key]).exists():
            settings[key] = str(path.parent / settings[key])
    return settings


def as_recipe(config: Config) -> str:
    """The config as YAML. The folder and the time limit belong to one command, so they are left out."""
    settings = msgspec.structs.asdict(config)
    del settings["out"], settings["number_out"], settings["time_limit"]
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
