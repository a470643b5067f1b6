"""A model hub on loopback, which the real client talks to."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from huggingface_hub import constants

from lreid_plugins.models import hub as client


class Hub:
    def __init__(self):
        self.revisions, self.asked, self.refusal = {}, [], None
        self.silent = threading.Event()

    def commit(self, repository, files):
        """`files` maps names to bytes, or is a folder. Returns the commit."""
        if not isinstance(files, dict):
            files = {file.name: file.read_bytes() for file in Path(files).iterdir()}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[repository, "main"] = self.revisions[repository, commit] = commit, files
        self.new_process()
        return commit

    def new_process(self):
        client._first_file.cache_clear()

    def answer(self, path):
        owner, name, _, revision, file = path.strip("/").split("/")
        self.asked.append(f"{owner}/{name}")
        if self.refusal or (f"{owner}/{name}", "main") not in self.revisions:
            return (
                403 if self.refusal else 404,
                {"X-Error-Code": self.refusal or "RepoNotFound"},
                b"",
            )
        if (f"{owner}/{name}", revision) not in self.revisions:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = self.revisions[f"{owner}/{name}", revision]
        if file not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        tag = hashlib.sha1(files[file]).hexdigest()
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'}, files[file]


def serve_hub(cache, monkeypatch):
    hub, ended = Hub(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if hub.silent.is_set():
                ended.wait(30)
            status, headers, self.content = hub.answer(self.path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(self.content)}).items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants,
        "HUGGINGFACE_CO_URL_TEMPLATE",
        address + "/{repo_id}/resolve/{revision}/{filename}",
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(client, "PATIENCE_WITH_A_COPY", 0.5)
    hub.new_process()
    yield hub
    ended.set()
    server.shutdown()
    hub.new_process()
