"""`config.py`'s options, for editors and type checkers. Made by `python -m tests.api.test_keywords`."""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict

PathLike = str | os.PathLike[str]


class ResumeOptions(TypedDict, total=False):
    cache: Literal["auto", "ram", "disk", "none"]
    """Where shrunk images are kept."""
    epochs: int
    """Passes over the training images."""
    val_every: int | None
    """Validate every so many epochs, and after the last; 0 for only then. Default: by its cost."""
    patience: int
    """Stop after this many epochs without a better AP; 0 for never."""
    save_every_steps: int | None
    """Save by steps; 0 for only at the end. Default: by time."""
    keep_every: int
    """Also keep the weights of every so many epochs; 0 for none."""
    time_limit: float | None
    """Save and stop after this many seconds."""
    tracker: str | None
    """Also log to `tensorboard`, `wandb`, `mlflow` or a `module:Class`: several with commas."""
    devices: str | int | Sequence[int] | None
    """Which of the visible GPUs to use, such as 0,1, or `cpu`. Default: all."""
    processes: int | None
    """Ranks to start. Default: one for each GPU, or one."""
    threads: int | None
    """Compute threads in a rank. Default: its share of the cores."""
    workers: int | None
    """Image-decoding threads in a rank, capped to its cores."""
    micro_batch: int | None
    """Most images that a rank holds at once; the rest accumulate."""
    passes: int
    """Accumulate each step over at least this many passes."""
    precision: Literal["fp32", "fp16", "bf16"] | None
    """Default: the launcher's, or else the fastest here."""
    cuda_graphs: bool
    """On a GPU, record the step once and replay it."""
    deterministic: bool
    """Make a GPU's bits repeatable, at some cost in speed."""
    stall_timeout: float
    """Seconds without progress that abort a run; 0 for never."""
    max_restarts: int
    """Restarts in a row with no progress in between."""


class FitOptions(ResumeOptions, total=False):
    single_cls: bool
    """Treat all classes as one."""
    box_layout: Literal["xywh", "xyxy", "cxcywh"] | None
    """What a box's four numbers are. Default: the format's own."""
    box_units: Literal["pixels", "fractions"] | None
    """What a box is measured in. Default: the format's own."""
    data_config: str | None
    """The configuration of a Hub data set."""
    data_revision: str | None
    """The branch, tag or commit of a Hub data set."""
    train_split: str | None
    """The split to train on, where its name does not say so."""
    val_split: str | None
    """The split to validate on, where its name does not say so."""
    image_column: str | None
    """The column of images in a Hugging Face data set."""
    box_column: str | None
    """Its column of boxes, such as `objects.bbox`."""
    class_column: str | None
    """Its column of classes, such as `objects.category`."""
    model: PathLike | None
    """A name from `models`, a .cfg or .yaml, or timm/NAME. Default: the weights', or yolov9t."""
    weights: PathLike | None
    """A file, a run, a Hub id, or `none`. Default: the published ones."""
    task: Literal["detect", "segment"] | None
    """Boxes, or boxes and masks. Default: the model's, or the weights'."""
    imgsz: int
    """Side of the square input, in pixels: a multiple of the model's stride."""
    freeze: int | None
    """Leave this many of the first layers as they are. Default: some, in a short fine-tuning."""
    freeze_bn: bool
    """Keep every BatchNorm's statistics as they are."""
    out: PathLike | None
    """The run's folder. Default: a new numbered one under runs/."""
    number_out: bool
    """If --out is taken, add a number to its name."""
    seed: int
    """Decides the first weights, the order of samples and the augmentation."""
    batch_size: int | None
    """Images in a step, over all ranks. Default: by hardware and data."""
    optimizer: Literal["adamw", "sgd", "muon"]
    """The optimizer."""
    lr: float | None
    """Peak learning rate. Default: by optimizer and batch size."""
    final_lr: float
    """The last learning rate, as a share of the peak."""
    pretrained_lr: float
    """The rate of layers that start trained, as a share of the rest's."""
    schedule: Literal["linear", "cosine"]
    """How the learning rate falls."""
    warmup_epochs: float | None
    """Length of the warm-up. Default: 5% of the run, at most 3."""
    momentum: float
    """Momentum, or Adam's first beta."""
    weight_decay: float | None
    """Decay of weight matrices. Default: by optimizer."""
    clip_norm: float
    """Largest gradient norm; 0 for no clipping."""
    ema_span: float
    """Weights are averaged over this share of the steps so far."""
    box_gain: float | None
    """Weight of the CIoU loss. Default: 7.5, or 0.05 with anchors."""
    class_gain: float | None
    """Weight of the class loss. Default: 1, or 0.5 with anchors."""
    distribution_gain: float
    """Without anchors: weight of the distribution loss."""
    mask_gain: float
    """With masks: weight of the mask loss."""
    object_gain: float
    """With anchors: weight of the objectness loss."""
    class_positive_weight: float
    """Cost of a missed class, against a false one."""
    object_positive_weight: float
    """With anchors: cost of a missed object, against a false one."""
    label_smoothing: float
    """Moves class targets this share of the way to a half."""
    anchor_ratio: float
    """An anchor trains on boxes whose sides are within this factor."""
    autoanchor: bool
    """Refit anchors that cover under 98% of the training boxes."""
    mosaic: float
    """Chance that a sample is four images."""
    close_mosaic: int | None
    """Last epochs with no mosaic, mixup or copy-paste. Default: up to 10, by epochs."""
    mixup: float
    """Chance that a sample is blended with another."""
    copy_paste: float
    """With masks: chance that another sample's objects are pasted in."""
    scale: float | None
    """Largest change of size. Default: up to 0.5, by epochs."""
    translate: float
    """Largest shift, as a share of the side."""
    degrees: float
    """Largest rotation."""
    shear: float
    """Largest shear, in degrees."""
    perspective: float
    """Largest tilt, per pixel at 640."""
    hsv_h: float
    """Largest change of hue, in turns."""
    hsv_s: float | None
    """Largest change of saturation. Default: up to 0.7, by epochs."""
    hsv_v: float | None
    """Largest change of brightness. Default: up to 0.4, by epochs."""
    fliplr: float
    """Chance of a left-right flip."""
    flipud: float
    """Chance of an up-down flip."""
    multi_scale: bool
    """Vary the input's side between half and 1.5 times imgsz."""
    sync_bn: bool
    """Share BatchNorm statistics among GPUs."""
