"""One optimizer step, the same on every rank: accumulate, sum over ranks, update, average. It never waits for a GPU."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils._pytree import tree_leaves

from yolo_accel.config import Config
from yolo_accel.data.batches import Batch
from yolo_accel.data.schedule import Schedule
from yolo_accel.losses.choose import loss_for
from yolo_accel.models.graph import Detector
from yolo_accel.objects import MaskedObjects, Objects
from yolo_accel.training.cpu_kernels import choose_cpu_kernels
from yolo_accel.training.graphs import Replayed
from yolo_accel.training.optimizers import make_optimizer
from yolo_accel.training.parameters import FlatParameters, freeze

# The true normaliser is known only after the all-reduce. Until then, this stand-in keeps fp16 gradients in range.
NORMALISER_PER_IMAGE = 16
Timer = Callable[[str], AbstractContextManager[object]]


class Ranks(Protocol):
    """What a step needs of the process group."""

    rank: int
    ranks: int

    def tick(self) -> None: ...
    def sum(self, tensor: Tensor) -> None: ...


class Tail(NamedTuple):
    """Small values that ride on the gradients' all-reduce, so that a step has one collective."""

    losses: Tensor  # one for each of the loss's names
    normaliser: Tensor  # [1]
    stop: Tensor  # [1]: how many ranks want to stop
    skipped: Tensor  # [1]
    non_finite: Tensor  # [ranks]
    steps: Tensor  # [ranks]: the step that each rank thinks this is, from 1

    @classmethod
    def over(cls, flat: Tensor, ranks: int) -> "Tail":
        return cls(*flat.split([len(flat) - cls.size(0, ranks), 1, 1, 1, ranks, ranks]))

    @staticmethod
    def size(terms: int, ranks: int) -> int:
        return terms + 3 + 2 * ranks


def step_mark(step: int) -> int:
    return step % 2**20 + 1  # exact in float32


class Learner:
    def __init__(
        self,
        config: Config,
        model: Detector,
        pretrained: set[str],
        schedule: Schedule,
        accelerator: Accelerator,
        group: Ranks,
    ) -> None:
        self.config, self.schedule, self.accelerator, self.group = config, schedule, accelerator, group
        self.shares_statistics = config.sync_bn and accelerator.device.type == "cuda" and group.ranks > 1
        if self.shares_statistics:
            from timm.layers import convert_sync_batchnorm  # torch's own would drop timm's fused activations

            model = convert_sync_batchnorm(model)
        # With evaluation_mode, Accelerate adds autocast and leaves out the DDP wrapper.
        # Unless it is told to place the model, it imports much of torch to find out whether it should.
        model = model.to(memory_format=torch.channels_last)
        self.model = accelerator.prepare_model(model, device_placement=True, evaluation_mode=True)
        fast_dtype = torch.bfloat16 if accelerator.mixed_precision == "bf16" else torch.float32
        freeze(self.model, config.freeze or 0, config.freeze_bn, fast_dtype)
        if accelerator.device.type == "cpu":
            choose_cpu_kernels(self.model, fast_dtype)
        self.loss = loss_for(self.model, config)
        self._labels: Any = MaskedObjects if model.architecture.task == "segment" else Objects
        self.flat = FlatParameters(self.model, pretrained)
        self.average = self.flat.values.clone()
        self.good_buffers = self.flat.buffers.clone()

        sizes = [self.flat.trained_size, Tail.size(len(self.loss.names), group.ranks)]
        self.bucket = self.flat.values.new_zeros(sum(sizes))
        self.gradients, self.flat_tail = self.bucket.split(sizes)
        self.tail = Tail.over(self.flat_tail, group.ranks)
        self._gradient_views = list(self.flat.named(self.gradients).values())
        self.optimizer = accelerator.prepare_optimizer(
            make_optimizer(config, self.flat, self.gradients, fast_dtype), False
        )

        if accelerator.scaler:  # it sets itself up at its first use, which a rank with no images would not make
            accelerator.scaler.scale(self.bucket.new_zeros(()))
        self._stand_in = NORMALISER_PER_IMAGE * schedule.order.batch_size
        is_static = not (self.shares_statistics or config.multi_scale)
        use_graphs = accelerator.device.type == "cuda" and config.cuda_graphs and is_static
        self._accumulate = Replayed(self._forward_backward) if use_graphs else self._forward_backward
        self.timed: Timer = nullcontext

    @contextmanager
    def timed_by(self, timer: Timer) -> Iterator[None]:
        """Run each part of a pass inside `timer(part)`. A replayed graph has no parts, so none is used meanwhile."""
        usual = self.timed, self._accumulate
        self.timed, self._accumulate = timer, self._forward_backward
        yield
        self.timed, self._accumulate = usual

    def accumulate(self, step: int, micro_batches: Iterable[Batch]) -> None:
        self.bucket.zero_()
        self._seed(step)
        for images, objects in micro_batches:
            if len(images) or self.shares_statistics:
                self._accumulate(images, *objects)
            self.group.tick()

    def update(self, step: int, wants_to_stop: bool) -> Tensor:
        """Gives the tail, flat, summed over the ranks."""
        tail, rank = self.tail, slice(self.group.rank, self.group.rank + 1)
        own = tail.losses.sum() + self.flat.buffers.sum()
        if self.accelerator.scaler is None:  # with one, overflowing gradients are routine
            own = own + self.gradients.sum()
        tail.non_finite[rank].copy_(~own.isfinite())
        tail.stop.fill_(wants_to_stop)
        tail.steps[rank].fill_(step_mark(step))
        self.group.sum(self.bucket)

        share = self.schedule.order.count(step) / self.schedule.order.batch_size  # a short batch counts for less
        scale = share * self._stand_in / tail.normaliser.clamp(min=1)
        self.gradients.mul_(scale.masked_fill_(tail.non_finite.any(), torch.nan))
        self.accelerator.unscale_gradients(self.optimizer)
        norm = self.gradients.norm()
        if self.config.clip_norm:
            self.gradients.mul_((self.config.clip_norm / norm).clamp_(max=1))
        is_good = norm.isfinite()
        tail.skipped.copy_(~is_good)

        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.lr(step) * group["lr_share"]
        self.optimizer.optimizer.found_inf = tail.skipped[0]
        self.optimizer.step()
        torch.where(is_good, self.flat.buffers, self.good_buffers, out=self.good_buffers)
        self.flat.buffers.copy_(self.good_buffers)
        self.average.lerp_(self.flat.values, is_good * self.schedule.ema_weight(step))
        return self.flat_tail

    def optimizer_state(self) -> dict[str, Tensor]:
        """By parameter, so that the file does not depend on the layout in memory."""
        tensors: dict[str, Tensor] = {}
        for key, value, start in self._optimizer_tensors():
            value = value.cpu()
            tensors |= (
                {f"{key}/{name}": view for name, view in self.flat.named(value, start).items()}
                if value.ndim
                else {key: value}
            )
        return tensors

    def restore(self, average: dict[str, Tensor], optimizer: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        self.flat.load(self.average, average)
        for key, value, start in self._optimizer_tensors():
            if value.ndim:
                self.flat.load(
                    value, {name: optimizer[f"{key}/{name}"] for name in self.flat.named(value, start)}, start
                )
            else:
                value.copy_(optimizer[key])
        if scaler and self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(scaler)

    def _optimizer_tensors(self) -> Iterable[tuple[str, Tensor, int]]:
        for group in self.optimizer.param_groups:
            for key, value in self.optimizer.state[group["params"][0]].items():
                yield key, value, group["start"]

    def _forward_backward(self, images: Tensor, *objects: Tensor) -> None:
        # With no images, shared BatchNorm sends its input's dtype, and the other ranks send float32.
        forward = self.model if len(images) else getattr(self.model, "_original_forward", self.model)
        with self.timed("forward"):
            output = forward(images)
        with self.timed("loss"):
            if len(images):
                terms, normaliser = self.loss(output, self._labels(*objects))
                self.tail.losses.add_(terms.detach())
                self.tail.normaliser.add_(normaliser)
            else:  # the other ranks wait for this one in every shared BatchNorm
                terms = torch.stack([part.sum() for part in tree_leaves(output) if part.requires_grad])
        with self.timed("backward"):
            self.accelerator.backward(terms.sum() / self._stand_in)
            self._collect_gradients()

    def _collect_gradients(self) -> None:
        """All at once: left to itself, autograd would add each gradient with a kernel of its own."""
        pairs = [
            (view, p.grad)
            for view, p in zip(self._gradient_views, self.flat.trained, strict=True)
            if p.grad is not None
        ]
        torch._foreach_add_(*map(list, zip(*pairs, strict=True)))
        for parameter in self.flat.trained:
            parameter.grad = None

    def _seed(self, step: int) -> None:
        """For dropout and its kin, which then need no state in a checkpoint."""
        seed = hash((self.config.seed, step, self.group.rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.accelerator.device.type == "cuda":
            torch.cuda.manual_seed(seed)
