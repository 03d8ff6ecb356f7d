"""Weights and their card, into a repository of the Hub, in one commit."""

import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from huggingface_hub import CommitOperationAdd, HfApi, ModelInfo, constants, get_session, get_token
from huggingface_hub.utils import HFValidationError, validate_repo_id
from msgspec.structs import replace

from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import read_weights
from yolo_accel.models.hub import CARD_FILE, LOG_IN, WEIGHTS_FILE, reason_of, status_of, without_retry_notices
from yolo_accel.models.weights import Weights
from yolo_accel.publishing.card import LIBRARY, inherited_licence, model_card
from yolo_accel.runs.folder import Run
from yolo_accel.terminal import USERINFO

ANSWER_WITHIN = 120.0  # seconds of silence; the Hub gives up on a commit after 60


class Pushed(NamedTuple):
    repository: str  # with its owner
    address: str
    licence: str


def push(source: str, repository: str, public: bool = False, licence: str | None = None) -> Pushed:
    """`source` is a run or a weights file. A `repository` with no owner goes under the user's own name."""
    try:
        validate_repo_id(repository)
    except HFValidationError:
        raise UserError(f"{repository!r} cannot name a repository.", "Give OWNER/NAME, or just NAME.") from None
    weights = _without_paths(read_weights(source))
    model, run = weights.model(), Run(Path(source))
    if constants.HF_HUB_OFFLINE:
        raise UserError("HF_HUB_OFFLINE is set, so nothing can be uploaded.", "Unset it.")
    if get_token() is None:
        raise UserError("You are not logged in to the Hub.", f"With a token that may write, {LOG_IN}.")
    api = HfApi()
    get_session().timeout = ANSWER_WITHIN  # by itself, the client waits for ever
    try:
        with without_retry_notices():
            repository = repository if "/" in repository else f"{api.whoami()['name']}/{repository}"
            card = model_card(repository, weights.description, model, run if run.exists() else None, licence)
            api.create_repo(repository, private=not public, exist_ok=True)  # this leaves an existing one as it is
            _require_fitting(api.model_info(repository), public)
            files = [CommitOperationAdd(WEIGHTS_FILE, weights.to_bytes()), CommitOperationAdd(CARD_FILE, card.encode())]
            api.create_commit(repository, files, commit_message="Upload the weights and their card")
    except UserError:
        raise
    except Exception as error:  # the client raises a dozen kinds, from three libraries
        raise _failure(repository, error) from None
    address = f"{USERINFO.sub('', api.endpoint)}/{repository}"
    return Pushed(repository, address, licence or inherited_licence(weights.description.origins))


def _without_paths(weights: Weights) -> Weights:
    """A model from a file can be named by the path that was typed."""
    architecture = weights.description.architecture
    if not re.fullmatch(r"timm/[\w.-]+", architecture.name):
        architecture = replace(architecture, name=PureWindowsPath(architecture.name).name)
    return Weights(replace(weights.description, architecture=architecture), weights.tensors)


def _require_fitting(found: ModelInfo, public: bool) -> None:
    """Its visibility is never changed: that would show, or hide, all that it has ever held."""
    if not found.private and not public:
        raise UserError(
            f"{found.id} exists and is public, so nothing was uploaded.",
            "Add --public to publish the weights there, or choose another name.",
        )
    if found.private and public:
        raise UserError(
            f"{found.id} exists and is private, so nothing was uploaded.",
            "Leave out --public, or first make it public in its settings on the Hub.",
        )
    others = sorted({file.rfilename for file in found.siblings or []} - {".gitattributes", CARD_FILE, "LICENSE"})
    if others and found.library_name != LIBRARY:
        raise UserError(
            f"{found.id} holds something other than a model of {LIBRARY} ({others[0]}), so nothing was uploaded.",
            "Choose another name.",
        )


def _failure(repository: str, error: Exception) -> UserError:
    if str(error).startswith("Invalid metadata"):
        return UserError(f"The Hub refuses the card. {' '.join(str(error).split())[:200]}", "Check --license.")
    remedy = {
        401: f"The token is not valid: {LOG_IN}.",
        403: "Check the owner's name, and that the token may write there.",
    }.get(status_of(error) or 0, "Check the connection, and try again.")
    return UserError(f"Cannot upload to {repository}: {reason_of(error)}", remedy)
