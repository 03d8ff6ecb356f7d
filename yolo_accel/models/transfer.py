"""Brings trained weights to a model, or to data, that may have other classes."""

import re
from collections import defaultdict

from yolo_accel.errors import UserError
from yolo_accel.models.graph import Detector, parameter_count
from yolo_accel.models.weights import Weights

LEAST_SHARE = 0.05  # of the body; unrelated models can have a small layer in common by chance
_FINDS_BOXES = re.compile(r"head\.(?!prototypes|coefficients)")


def carry_over(weights: Weights, model: Detector) -> tuple[list[str], str]:
    """Copy what fits. Returns the names of the tensors copied whole, and a line that accounts for the rest."""
    source, target = weights.tensors, model.state_dict()
    same_classes = weights.description.classes == model.classes
    by_class = set() if same_classes else {f"head.{name}" for name in model.head.class_rows([])}
    # A convolution and its BatchNorm go together or not at all.
    unfit = {_unit(name) for name in target if name not in source or source[name].shape != target[name].shape}
    fitting = [name for name in target if _unit(name) not in unfit and name not in by_class]
    if sum(target[name].numel() for name in fitting) < LEAST_SHARE * parameter_count(model.layers):
        raise UserError(
            f"The weights are for {weights.description.architecture.name} and do not fit {model.architecture.name}.",
            "Leave out --model to use the weights' own, or train from nothing with --weights none.",
        )
    for name in fitting:
        target[name].copy_(source[name])

    account = f"Carried over {len(fitting)} of the model's {len(target)} tensors."
    if new := target.keys() - fitting:
        account += f" New: {_modules([name for name in target if name in new])}."
    if unused := [*(name for name in source if name not in target), *weights.ignored]:
        account += f" {len(unused)} of the file's have no place: {_modules(unused)}."
    # A class's rows mean something only on top of the layers that they were trained on.
    head_is_whole = {name for name in new if _FINDS_BOXES.match(name)} == by_class <= source.keys()
    if by_class and head_is_whole and (kept := _carry_classes(weights, model)):
        account += f" Classes that keep what they learned: {', '.join(kept)}."
    return fitting, account


def match_classes(model_classes: list[str], data_classes: list[str]) -> tuple[list[int], str | None]:
    """Each model class's index in the data, or -1 where the data lacks it, and a note for the user."""
    pairs = _namesakes(model_classes, data_classes)
    unknown = ", ".join([name for index, name in enumerate(data_classes) if index not in pairs.values()][:5])
    if len(pairs) == len(data_classes):
        unused = len(model_classes) - len(pairs)
        note = f"The data lacks {unused} of the model's classes, which are not scored." if unused else None
        return [pairs.get(index, -1) for index in range(len(model_classes))], note
    if len(model_classes) != len(data_classes):
        raise UserError(
            f"The model has {len(model_classes)} classes and the data {len(data_classes)},"
            f" and the model lacks {unknown}.",
            "Give data with the model's classes, or train the model on this data first.",
        )
    if moved := [model_classes[ours] for ours, theirs in pairs.items() if ours != theirs]:
        raise UserError(
            f"The model lacks {unknown}, and has {moved[0]} in another place, so neither names nor order match.",
            f"Name the data's classes as the model does: {', '.join(model_classes[:20])}.",
        )
    return list(range(len(data_classes))), f"Classes are matched by order, since the model does not name {unknown}."


def _namesakes(names: list[str], others: list[str]) -> dict[int, int]:
    """One to one, by index. Case is ignored only where the exact name is missing: `a` and `A` may both be classes."""
    pairs: dict[int, int] = {}
    for spelt in (str, str.casefold):
        free: dict[str, list[int]] = defaultdict(list)
        for index in sorted(set(range(len(others))) - set(pairs.values())):
            free[spelt(others[index])].append(index)
        for index, name in enumerate(names):
            if index not in pairs and free[spelt(name)]:
                pairs[index] = free[spelt(name)].pop(0)
    return dict(sorted(pairs.items()))


def _carry_classes(weights: Weights, model: Detector) -> list[str]:
    """Copy the rows of the classes that share a name, and those that belong to no class."""
    kept = _namesakes(model.classes, weights.description.classes)
    theirs, ours = weights.model().head.class_rows(list(kept.values())), model.head.class_rows(list(kept))
    target = model.head.state_dict()
    trained = {name: weights.tensors[f"head.{name}"][rows].float() for name, rows in theirs.items()}
    if {name: rows.shape for name, rows in trained.items()} != {name: target[name][ours[name]].shape for name in ours}:
        return []
    for name, rows in ours.items():
        target[name][rows] = trained[name]
    return [model.classes[index] for index in kept]


def _unit(name: str) -> str:
    return re.sub(r"(\.conv|\.bn)?\.\w+$", "", name)


def _modules(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(".".join(name.split(".")[:2]) for name in names))
