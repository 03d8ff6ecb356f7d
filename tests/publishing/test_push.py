"""`push`, and Hub ids as models: the real client, against a hub on loopback."""

import json
import logging
import shutil
import time

import huggingface_hub.constants
import pytest
import safetensors.torch
from msgspec.structs import replace

from tests.harness import tiny
from tests.harness.jobs import CLI, metrics_of
from tests.harness.servers import listening, unanswered
from tests.models.hub import COMMIT, TOKEN, USER, Hub, Repository, point_client_at
from yolo_accel.errors import UserError
from yolo_accel.models.catalogue import read_weights
from yolo_accel.models.weights import Description, Origin, Weights
from yolo_accel.publishing import upload
from yolo_accel.publishing.upload import push

NAME = f"{USER}/shapes"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    hub = Hub()
    with listening(hub) as hub.address:
        point_client_at(monkeypatch, hub.address)
        settings = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_TOKEN_PATH": str(tmp_path / "no-token")}
        settings |= {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True}
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
            monkeypatch.setenv(name, value if isinstance(value, str) else str(int(value)))
        monkeypatch.setenv("HF_ENDPOINT", hub.address)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.chdir(tmp_path)
        yield hub


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries


@pytest.fixture
def weights(tmp_path):
    def weights(origins=None, name="tiny", classes=tiny.CLASSES):
        model = tiny.tiny_model()
        description = Description(replace(model.architecture, name=name), classes, 64, origins=origins)
        (path := tmp_path / "mine.safetensors").write_bytes(Weights(description, model.state_dict()).to_bytes())
        return str(path)

    return weights


def test_a_run_from_a_hub_model_is_pushed_in_private_and_scores_the_same_from_there(
    hub, weights, train, start, run, tiny_data, tmp_path
):
    online = {"HF_HUB_OFFLINE": "0"}
    push(weights([]), "base", public=True, licence="cc-by-nc-4.0")
    train("--weights", f"{USER}/base", env=online).finish()
    job = start(*CLI, "push", run, NAME, env=online).finish()

    repository, best = hub.repositories[NAME], max(metrics_of(run), key=lambda epoch: epoch["ap"])
    assert repository.private and f"{hub.address}/{NAME}" in job.output and TOKEN not in job.output
    assert set(repository.files) == {"README.md", "model.safetensors"}
    assert repository.files["model.safetensors"] == (run / "weights/best.safetensors").read_bytes()
    assert (repository.header["license"], repository.header["base_model"]) == ("cc-by-nc-4.0", f"{USER}/base")
    assert f"| Validation AP | {best['ap']:.3f} |" in repository.card and "red, green" in repository.card
    for part in (str(tmp_path.parent), tmp_path.name, tiny_data.name):
        assert all(part.encode() not in content for content in repository.files.values())

    job = start(*CLI, "val", NAME, "--data", tiny_data, "--json", env=online | {"OMP_NUM_THREADS": "1"}).finish()
    assert json.loads(job.output.splitlines()[-1])["ap"] == pytest.approx(best["ap"], abs=1e-4)


def test_weights_saved_before_origins_were_recorded_go_up_with_an_unknown_licence(hub, weights):
    with safetensors.safe_open(path := weights(), "pt") as file:
        described = json.loads(file.metadata()["yolo_accel"])
    del described["origins"]
    safetensors.torch.save_file(
        tiny.tiny_model().state_dict(), "old.safetensors", {"yolo_accel": json.dumps(described)}
    )
    assert read_weights("old.safetensors").description == read_weights(path).description
    push("old.safetensors", NAME)
    assert hub.repositories[NAME].header["license"] == "unknown"
    assert "licence of the starting weights is unknown" in hub.repositories[NAME].card
    assert read_weights(NAME).description.origins == [Origin(NAME, None, is_on_hub=True)]


@pytest.mark.parametrize(
    ("origins", "licence", "words"),
    [
        ([], "unknown", "from random weights"),
        ([Origin("a/b", "mit", True), Origin("c/d", "MIT", True)], "mit", "- a/b: mit\n- c/d: MIT"),
        ([Origin("theirs", "agpl-3.0"), Origin("c/d", "mit", True)], "other", "- theirs: agpl-3.0"),
        ([Origin("theirs"), Origin("c/d", "mit", True)], "other", "- theirs: licence unknown"),
        ([Origin("darknet", "public domain")], "other", "- darknet: public domain"),
    ],
)
def test_the_card_states_every_licence_that_the_weights_derive_from(hub, weights, origins, licence, words):
    assert push(weights(origins), NAME).licence == hub.repositories[NAME].header["license"] == licence
    assert words in hub.repositories[NAME].card


def test_a_model_named_by_its_path_and_odd_class_names_do_no_harm(hub, weights):
    push(weights(name="/home/secret/mine.yaml-seg", classes=["<script>|\n---", "$x$ [a](b)"]), NAME)
    repository = hub.repositories[NAME]
    assert all(b"secret" not in content for content in repository.files.values())
    assert not any(markup in repository.card for markup in ("<script>", "$x$", "[a]"))
    assert read_weights(NAME).description.classes == ["<script>|\n---", "$x$ [a](b)"]


@pytest.mark.parametrize(("state", "is_saved"), [("running", True), ("interrupted", False), ("interrupted", True)])
def test_a_card_claims_scores_only_if_the_run_has_saved_its_last_epoch(hub, undisturbed, run, state, is_saved):
    shutil.copytree(undisturbed(1), run)
    (run / "status.json").write_text(json.dumps({"state": state}))
    if not is_saved:  # as after a second Ctrl-C
        shutil.rmtree(max((run / "checkpoints").iterdir()))
    push(str(run), NAME)
    card, is_sure = hub.repositories[NAME].card, is_saved and state == "interrupted"
    assert ("Validation AP" in card, "not finished" in card) == (is_sure, not is_sure)


@pytest.mark.parametrize(
    ("existing", "public", "words"),
    [
        (Repository(private=False), False, "exists and is public.*\n.*--public"),
        (Repository(private=True), True, "exists and is private"),
        (Repository(True, {"model.safetensors": b"a language model"}), False, "holds something other"),
    ],
)
def test_nothing_goes_into_a_repository_that_is_not_what_was_asked_for(hub, weights, existing, public, words):
    hub.repositories[NAME], before = existing, dict(existing.files)
    with pytest.raises(UserError, match=words):
        push(weights(), NAME, public)
    assert (existing.files, existing.private, hub.large_files) == (before, existing.private, {})


def test_a_second_push_replaces_the_first(hub, weights):
    for classes in (["a", "b"], ["c", "d"]):
        push(weights(classes=classes), NAME, public=True)
        assert read_weights(NAME).description.classes == classes
    assert not hub.repositories[NAME].private


@pytest.mark.parametrize(
    ("token", "repository", "words"),
    [
        ("", NAME, "not logged in"),
        ("hf_AWrongMarker", NAME, "token is not valid"),
        (TOKEN, "others/shapes", "the token may write there"),
        (TOKEN, "a/b/c", "cannot name a repository"),
    ],
)
def test_a_refused_push_says_why(hub, weights, monkeypatch, token, repository, words):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=words) as refusal:
        push(weights(), repository)
    assert "Marker" not in str(refusal.value) and not hub.repositories


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (f"{USER}/nothing", "no such model that you may read"),
        (NAME, "If the model is private, log in"),
        (f"{USER}/empty", "holds no model.safetensors"),
        (f"{USER}/other", f"^{USER}/other was not written by yolo-accel"),
        (f"{USER}/empty@v2", "has no revision v2"),
        ("weights/best.safetensors", "There is no weights file or run"),
        ("runs/train2", "There is no weights file or run"),
    ],
)
def test_a_model_that_cannot_be_had_says_why(hub, weights, monkeypatch, tmp_path, model, words):
    push(weights(), NAME)
    hub.repositories[f"{USER}/empty"] = Repository(private=False)
    hub.repositories[f"{USER}/other"] = Repository(False, {"model.safetensors": safetensors.torch.save({})})
    (tmp_path / "runs").mkdir()
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(UserError, match=words):
        read_weights(model)


@pytest.mark.skipif(huggingface_hub.__version__.startswith("0."), reason="its sessions cannot have a time-out")
def test_a_hub_that_never_answers_is_given_up_on(weights, monkeypatch, no_waits):
    monkeypatch.setattr(upload, "ANSWER_WITHIN", 0.1)
    with unanswered(accepts=True) as address, pytest.raises(UserError, match="timed out"):
        point_client_at(monkeypatch, address)
        push(weights(), NAME)
    huggingface_hub.close_session()


def test_a_download_that_breaks_off_does_not_show_the_address_s_password(monkeypatch, no_waits, caplog):
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    headers = {"ETag": '"a"', "X-Repo-Commit": COMMIT, "Content-Length": 100}
    with listening(lambda request: (200, b"", headers)) as address, pytest.raises(UserError) as refusal:
        point_client_at(monkeypatch, address.replace("//", "//me:MarkerPassword@"))
        read_weights(NAME)
    assert "Marker" not in f"{refusal.value}{caplog.text}"


@pytest.mark.parametrize("is_offline", [False, True], ids=["no connection", "HF_HUB_OFFLINE"])
def test_without_the_hub_the_cache_answers(hub, weights, monkeypatch, no_waits, caplog, is_offline):
    push(weights([]), NAME, licence="mit")
    downloaded = read_weights(NAME).description
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)
    with unanswered() as address:
        point_client_at(monkeypatch, address.replace("//", "//me:MarkerPassword@"))
        assert read_weights(NAME).description == downloaded
        with pytest.raises(UserError, match=r"cannot be downloaded from the Hub.*\nCheck the connection") as reading:
            read_weights(f"{USER}/other")
        with pytest.raises(UserError, match="HF_HUB_OFFLINE" if is_offline else "Check the connection") as pushing:
            push(weights(), NAME)
    assert "Marker" not in f"{reading.value}{pushing.value}{caplog.text}"
