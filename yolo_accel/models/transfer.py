"""Carries trained weights into a model that may have other classes."""

from yolo_accel.errors import UserError
from yolo_accel.models.graph import Detector
from yolo_accel.models.weights import Weights


def carry_over(weights: Weights, model: Detector) -> tuple[list[str], str]:
    """Copy what fits. Returns the names of the tensors copied whole, and a line that accounts for the rest."""
    source, target = weights.tensors, model.state_dict()
    same_classes = weights.description.classes == model.classes
    by_class = set() if same_classes else {f"head.{name}" for name in model.head.class_rows(0)}
    fitting = [
        name
        for name, tensor in target.items()
        if name in source and source[name].shape == tensor.shape and name not in by_class
    ]
    body = [name for name, _ in model.layers.named_parameters("layers")]
    if sum(target[name].numel() for name in set(body) & set(fitting)) < sum(target[name].numel() for name in body) / 4:
        raise UserError(
            f"The weights are for {weights.description.architecture.name} and do not fit {model.architecture.name}.",
            "Leave out --model to use the weights' own, or train from nothing with --weights none.",
        )
    for name in fitting:
        target[name].copy_(source[name])

    account = f"Carried over {len(fitting)} of the model's {len(target)} tensors."
    if new := [name for name in target if name not in set(fitting)]:
        account += f" New: {_modules(new)}."
    if unused := [*(name for name in source if name not in target), *weights.ignored]:
        account += f" {len(unused)} of the file's have no place: {_modules(unused)}."
    # A class's rows mean something only on top of the layers that they were trained on.
    if by_class and set(new) == by_class and (kept := _carry_classes(weights, model)):
        account += f" Classes that keep what they learned: {', '.join(kept)}."
    return fitting, account


def match_classes(model_classes: list[str], data_classes: list[str]) -> tuple[list[int], str | None]:
    """Each model class's index in the data, or -1 where the data lacks it, and a note for the user."""
    if model_classes == data_classes:
        return list(range(len(data_classes))), None
    in_data = {name.casefold(): index for index, name in enumerate(data_classes)}
    by_name = [in_data.get(name.casefold(), -1) for name in model_classes]
    unknown = [name for index, name in enumerate(data_classes) if index not in by_name]
    if not unknown:
        unused = by_name.count(-1)
        return by_name, f"The data lacks {unused} of the model's classes, which are not scored." if unused else None
    examples = ", ".join(unknown[:5])
    if len(model_classes) == len(data_classes):
        return list(
            range(len(data_classes))
        ), f"Classes are matched by order, since the model does not name {examples}."
    raise UserError(
        f"The model has {len(model_classes)} classes and the data {len(data_classes)}, and the model lacks {examples}.",
        "Give data with the model's classes, or train the model on this data first.",
    )


def _carry_classes(weights: Weights, model: Detector) -> list[str]:
    known = {name.casefold(): index for index, name in enumerate(weights.description.classes)}
    trained, target = weights.model().head, model.head.state_dict()
    kept = [name for name in model.classes if name.casefold() in known]
    for name in kept:
        source_rows = trained.class_rows(known[name.casefold()])
        for key, rows in model.head.class_rows(model.classes.index(name)).items():
            target[key][rows] = weights.tensors[f"head.{key}"][source_rows[key]].float()
    return kept


def _modules(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(".".join(name.split(".")[:2]) for name in names))
