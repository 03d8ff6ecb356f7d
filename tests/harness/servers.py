"""HTTP on loopback, for real clients to talk to."""

import gzip
import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def listening(answer):
    """Yields its address. `answer(request)` gives a status, bytes or something for JSON, and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
            path, _, query = self.path.partition("?")
            request = SimpleNamespace(address=address, path=path, query=query, headers=self.headers, body=body)
            status, content, *headers = answer(request)
            kind = "application/octet-stream" if isinstance(content, bytes) else "application/json"
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            with suppress(ConnectionError):  # the client has been killed
                self.send_response(status)
                for name, value in {"Content-Length": len(content), "Content-Type": kind, **dict(*headers)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else content)

        do_HEAD = do_GET = do_POST = do_PUT = respond

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield address
        finally:
            server.shutdown()


@contextmanager
def unanswered(accepts=False):
    """An address that refuses connections, or that takes them and says nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if accepts:
            held.listen(100)
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
