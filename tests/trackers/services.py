"""The trackers' surroundings in a test: no account, no telemetry, and servers on loopback only."""

import json
import os
import re


def isolated(home, wandb_address, **variables):
    """A job's environment."""
    own = {name: None for name in os.environ if name.startswith(("WANDB_", "MLFLOW_", "XDG_"))}
    return own | {
        "HOME": str(home),
        "NETRC": str(home / ".netrc"),
        "WANDB_BASE_URL": wandb_address,
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        **variables,
    }


class WandBServer:
    """As much of W&B's server as a run needs to start, send its history, end and be resumed."""

    def __init__(self):
        self.runs, self.exit_codes = {}, {}  # by id; a run is its lines of history

    def __call__(self, request):
        if found := re.fullmatch(r"/files/.+/(\w+)/file_stream", request.path):
            sent = json.loads(request.body)
            if history := sent.get("files", {}).get("wandb-history.jsonl"):
                self.runs[found[1]][history["offset"] :] = history["content"]
            if sent.get("complete"):
                self.exit_codes[found[1]] = sent["exitcode"]
            return 200, {}
        if request.path != "/graphql":
            return 200, {}
        asked = json.loads(request.body)
        return 200, {"data": self._data(asked["query"], asked.get("variables") or {})}

    def history(self):
        (lines,) = self.runs.values()
        return [json.loads(line) for line in lines]

    def _data(self, query, variables):
        project = {"id": "1", "name": "yolo-accel", "entity": {"id": "1", "name": "team"}}
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.runs.setdefault(name, [])
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "displayName": "run", "project": project}}}
        if "RunResumeStatus" in query:
            lines = self.runs.get(name := variables["name"])
            bucket = lines is not None and {
                **{"id": name, "name": name, "summaryMetrics": "{}", "config": "{}", "wandbConfig": '{"t": 1}'},
                **{"logLineCount": 0, "eventsLineCount": 0, "eventsTail": "[]"},
                **{"historyLineCount": len(lines), "historyTail": json.dumps(lines[-1:])},
            }
            return {"model": project | {"bucket": bucket or None}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "team", "username": "someone", "flags": "{}", "teams": {"edges": []}}}
