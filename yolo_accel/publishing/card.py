"""The model card. It is built from chosen facts, never from a whole config, so that no local path gets into it."""

import re

from huggingface_hub import ModelCardData

import yolo_accel
from yolo_accel.models.graph import Detector, parameter_count
from yolo_accel.models.hub import REPOSITORY
from yolo_accel.models.weights import Description, Origin
from yolo_accel.runs.checkpoints import newest_step
from yolo_accel.runs.folder import Run
from yolo_accel.runs.ranking import LABELS, best_of
from yolo_accel.terminal import plain

LIBRARY = "yolo-accel"
# The Hub refuses a card whose `license` it does not know. These are among those that it does.
_HUB_LICENCES = re.compile(r"mit|apache-2\.0|bsd-[23]-clause|[al]?gpl-3\.0|cc0-1\.0|cc-by(-nc)?(-sa)?-4\.0|unlicense")


def model_card(repository: str, description: Description, model: Detector, run: Run | None, licence: str | None) -> str:
    """`licence` is the owner's choice, if they have made one."""
    origins, segments = description.origins, description.architecture.task == "segment"
    data = str(run.config().data) if run else ""
    header = ModelCardData(
        library_name=LIBRARY,
        pipeline_tag="image-segmentation" if segments else "object-detection",
        tags=["yolo"],
        license=licence or inherited_licence(origins),
        base_model=origins[-1].name if origins and origins[-1].is_on_hub else None,
        datasets=[data] if re.fullmatch(REPOSITORY, data) else None,  # local data is recorded by its absolute path
    )
    facts = {
        "Model": f"{_text(description.architecture.name)}, {parameter_count(model):,} parameters",
        "Input": f"RGB, {description.imgsz} px",
        f"Classes ({len(description.classes)})": ", ".join(map(_text, description.classes)),
    } | (_training(run) if run else {})
    parts = [
        f"---\n{header.to_yaml()}\n---",
        f"# {_text(repository.partition('/')[2])}",
        f"A YOLO model of {'boxes and masks' if segments else 'boxes'}, for {LIBRARY} {yolo_accel.__version__}.",
        "\n".join(["| | |", "|---|---|", *(f"| {name} | {value} |" for name, value in facts.items())]),
        "## Use",
        f"```\nyolo-accel predict {repository} IMAGES\nyolo-accel val {repository} --data DATA\n"
        f"yolo-accel train --weights {repository} --data DATA\n```",
        "## Licence",
        *([f"These weights are published under {_text(licence)}."] if licence else []),
        _lineage(origins),
    ]
    return "\n\n".join(parts) + "\n"


def inherited_licence(origins: list[Origin] | None) -> str:
    """In the Hub's spelling. Several are `other`: which of them prevails is not ours to say."""
    licences = {origin.licence and origin.licence.lower() for origin in origins or []}
    known = list(filter(None, licences))
    if not known:
        return "unknown"
    return known[0] if len(licences) == 1 and _HUB_LICENCES.fullmatch(known[0]) else "other"


def _lineage(origins: list[Origin] | None) -> str:
    if origins is None:
        return "The licence of the starting weights is unknown: the weights file does not record where they came from."
    if not origins:
        return "Training started from random weights, so no licence of other weights applies."
    lines = [f"- {_text(origin.name)}: {_text(origin.licence or 'licence unknown')}" for origin in origins]
    return "\n".join(["These weights derive from the following, whose terms may apply to them too:", "", *lines])


def _training(run: Run) -> dict[str, str]:
    """Only a run that has saved as it ended is sure to have the weights of the best epoch that its metrics show."""
    config, history, state = run.config(), run.metrics(), run.status().state
    is_saved = not history or history[-1]["step"] <= newest_step(run.checkpoints)  # a second Ctrl-C does not save
    if not (state == "finished" or (state == "interrupted" and is_saved)):
        return {"Training": "not finished"}
    facts = {"Training": f"{len(history)} of {config.epochs} epochs, batch {config.batch_size}, {config.optimizer}"}
    if best := best_of(history):
        facts["Weights"] = f"of epoch {best['epoch']}, the best on the validation images"
        facts |= {f"Validation {label}": f"{best[key]:.3f}" for key, label in LABELS.items() if key in best}
    return facts


def _text(words: str) -> str:
    """Users' words stay text: no markup, links, formulas or table cells."""
    return re.sub(r"[\\`*_\[\]<>|$&~#!:@]", lambda found: f"&#{ord(found[0])};", " ".join(plain(words).split()))
