"""A model hub on loopback, for the real client to talk to."""

import base64
import hashlib
import json
import re
from contextlib import contextmanager
from dataclasses import dataclass, field

import huggingface_hub.constants
import yaml

from tests.harness.servers import listening

COMMIT = "a" * 40
USER, TOKEN = "someone", "hf_MarkerTokenOfTheHub"


def point_client_at(monkeypatch, address):
    """The client reads HF_ENDPOINT as it is imported, so what it made of that is replaced."""
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    assert huggingface_hub.hf_hub_url("a/b", "c").startswith(address), "the client would go to the real Hub"


def _file(content, commit=COMMIT):
    return 200, content, {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Repo-Commit": commit}


@contextmanager
def serving(answers):
    """Yields its address. `answers` maps a file's name to its bytes or to a status, and may be changed meanwhile."""

    def answer(request):
        found = answers.get(request.path.rpartition("/")[2], 404)
        return _file(found) if isinstance(found, bytes) else (found, b"", _file(b"")[2])

    with listening(answer) as address:
        yield address


@dataclass
class Repository:
    private: bool
    files: dict = field(default_factory=dict)

    @property
    def commit(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()

    @property
    def card(self):
        return self.files["README.md"].decode()

    @property
    def header(self):
        return yaml.safe_load(self.card.split("---\n")[1]) if "README.md" in self.files else {}


class Hub:
    """Repositories that USER, with TOKEN, can make and commit to. Weights arrive by LFS."""

    def __init__(self):
        self.repositories, self.large_files = {}, {}

    def __call__(self, request):
        is_user = request.headers.get("Authorization") == f"Bearer {TOKEN}"
        if request.path.startswith("/lfs/"):
            self.large_files[request.path.removeprefix("/lfs/")] = request.body
            return 200, b""
        if found := re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", request.path):
            return self._download(*found.groups(), is_user)
        if not is_user:
            return 401, {"error": f"Invalid credentials in {request.headers.get('Authorization')}"}
        if request.path == "/api/whoami-v2":
            return 200, {"name": USER}
        if request.path == "/api/validate-yaml":
            return 200, {}
        if request.path == "/api/repos/create":
            return self._create(json.loads(request.body), request.address)
        if request.path.endswith(".git/info/lfs/objects/batch"):
            objects = json.loads(request.body)["objects"]
            places = [{"actions": {"upload": {"href": f"{request.address}/lfs/{one['oid']}"}}} for one in objects]
            return 200, {"objects": [one | place for one, place in zip(objects, places, strict=True)]}
        name, action = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(\w+)/main)?", request.path).groups()
        if name not in self.repositories:
            return 404, b"", {"X-Error-Code": "RepoNotFound"}
        return 200, getattr(self, f"_{action or 'describe'}")(name, request)

    def _download(self, name, revision, file, is_user):
        repository = self.repositories.get(name)
        if repository is None or (repository.private and not is_user):
            return 404 if is_user else 401, b"", {"X-Error-Code": "RepoNotFound"}
        if revision not in ("main", repository.commit):
            return 404, b"", {"X-Error-Code": "RevisionNotFound"}
        if file not in repository.files:
            return 404, b"", {"X-Error-Code": "EntryNotFound"}
        return _file(repository.files[file], repository.commit)

    def _create(self, asked, address):
        name = f"{asked['organization']}/{asked['name']}"
        if asked["organization"] != USER:
            return 403, {"error": "You don't have the rights to create a model under this namespace"}
        status = 409 if name in self.repositories else 200
        self.repositories.setdefault(name, Repository(asked.get("private") or asked.get("visibility") == "private"))
        return status, {"url": f"{address}/{name}"}

    def _describe(self, name, request):
        repository = self.repositories[name]
        siblings, library = [{"rfilename": file} for file in repository.files], repository.header.get("library_name")
        return {"id": name, "private": repository.private, "siblings": siblings, "library_name": library}

    _revision = _describe  # older clients ask whether it takes Xet

    def _preupload(self, name, request):
        paths = [file["path"] for file in json.loads(request.body)["files"]]
        modes = {path: "regular" if path.endswith(".md") else "lfs" for path in paths}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def _commit(self, name, request):
        for file in (json.loads(line)["value"] for line in request.body.splitlines()[1:]):
            content = self.large_files[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
            self.repositories[name].files[file["path"]] = content
        return {"commitUrl": f"{request.address}/{name}/commit/{COMMIT}", "commitOid": COMMIT}
