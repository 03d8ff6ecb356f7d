"""Weights from the Hugging Face Hub, named by their repository."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolo_accel.errors import UserError
from yolo_accel.terminal import without_secrets

WEIGHTS_FILE, CARD_FILE = "model.safetensors", "README.md"
REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_FILE_ENDINGS = re.compile(r"\.(safetensors|pt2?|pth|onnx|weights|backup|conv\.\d+|cfg|ya?ml)$", re.I)


def is_hub_id(source: str | Path) -> bool:
    """`owner/name` or `owner/name@revision`, unless it is a path or looks like a mistyped one."""
    if isinstance(source, Path) or not re.fullmatch(rf"{REPOSITORY}(@[\w./-]+)?", source, re.A):
        return False
    return not _FILE_ENDINGS.search(source) and not Path(source.partition("/")[0]).exists()


def download(source: str, file: str) -> Path:
    """Into the client's cache, which also answers when the Hub cannot."""
    from huggingface_hub import errors, hf_hub_download

    repository, _, revision = source.partition("@")
    try:
        with without_retry_notices():
            return Path(hf_hub_download(repository, file, revision=revision or None))
    except errors.GatedRepoError:
        raise UserError(f"{repository} is gated.", f"Ask for access on its page of the Hub, and {LOG_IN}.") from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{repository} has no revision {revision}.", "Give a branch, a tag or a commit.") from None
    except Exception as error:  # it raises the errors of its HTTP library too, which has changed between releases
        status = status_of(error)
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403):
            raise UserError(
                f"{source} is no run or file here, and the Hub has no such model that you may read.",
                f"Check the name. If the model is private, {LOG_IN}.",
            ) from None
        if status == 404:
            raise UserError(f"{source} holds no {file}.", "Give a model that `yolo-accel push` has uploaded.") from None
        raise UserError(
            f"{source} is no run or file here, and cannot be downloaded from the Hub: {reason_of(error)}",
            "Check the connection and HF_HUB_OFFLINE, or give a weights file.",
        ) from None


def licence_of(source: str) -> str | None:
    """The one that the model's card states."""
    from huggingface_hub import metadata_load

    try:
        card = metadata_load(download(source, CARD_FILE)) or {}
    except Exception:  # no card, or one that cannot be read: the licence is unknown
        return None
    licence = card.get("license_name") or card.get("license")
    return licence if isinstance(licence, str) and licence != "unknown" else None


def status_of(error: BaseException) -> int | None:
    """The client's error may have one type for a refusal and for no connection. Its cause tells them apart."""
    statuses = (getattr(getattr(link, "response", None), "status_code", None) for link in (error, error.__cause__))
    return next(filter(None, statuses), None)


def reason_of(error: BaseException) -> str:
    said = getattr(error, "server_message", None) or str(error.__cause__ or error)
    return without_secrets(said).strip().partition("\n")[0]


@contextmanager
def without_retry_notices() -> Iterator[None]:
    """Each repeats the whole address, with any password that it holds."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
