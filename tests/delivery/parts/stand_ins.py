"""A web server that a test scripts, and a relay that can hold a destination's answers back."""

import gzip
import json
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from support.cluster import PORTS


@dataclass
class Request:
    headers: dict[str, str]
    body: Any


# It returns a reply, or a status and a reply.
Script = Callable[[Request], object]


class Web:
    """It takes JSON, keeps each request, and answers by the script for its path."""

    def __init__(self, secrets: Path | None = None) -> None:
        self.scripts: dict[str, tuple[Script, list[Request]]] = {}
        scripts, self.port = self.scripts, next(PORTS)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["content-length"]))
                body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
                request = Request({name.lower(): value for name, value in self.headers.items()}, json.loads(body))
                script, requests = scripts[self.path]
                requests.append(request)
                answer = script(request)
                status, reply = answer if isinstance(answer, tuple) else (200, answer)
                text = json.dumps(reply).encode()
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("content-length", str(len(text)))
                    self.send_header("location", "/elsewhere")
                    self.end_headers()
                    self.wfile.write(text)

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        server = Server(("127.0.0.1", self.port), Handler)
        self.url = f"{'https' if secrets else 'http'}://127.0.0.1:{self.port}"
        if secrets:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(secrets / "server.pem", secrets / "server.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def serve(self, path: str, script: Script) -> tuple[str, list[Request]]:
        """Returns the URL, and the list that its requests go into."""
        requests: list[Request] = []
        self.scripts[f"/{path}"] = (script, requests)
        return f"{self.url}/{path}", requests


class Relay:
    """It passes requests on and keeps a copy. After `hold`, a request with the mark takes effect but is not answered."""

    def __init__(self, to_port: int) -> None:
        self.to_port, self.port = to_port, next(PORTS)
        self.url = f"http://127.0.0.1:{self.port}"
        self.sent = bytearray()
        self.mark: bytes | None = None
        # The connections on which an answer is waiting.
        self.held: set[socket.socket] = set()
        self.released = threading.Event()
        listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self.accept, args=[listener], daemon=True).start()

    def hold(self, mark: bytes) -> None:
        self.held.clear()
        self.released.clear()
        self.mark = mark

    def release(self) -> None:
        self.mark = None
        self.released.set()

    def accept(self, listener: socket.socket) -> None:
        while True:
            near, _ = listener.accept()
            far, is_marked = socket.create_connection(("127.0.0.1", self.to_port)), threading.Event()
            for direction in (self.forth, self.back):
                threading.Thread(target=direction, args=[near, far, is_marked], daemon=True).start()

    def forth(self, near: socket.socket, far: socket.socket, is_marked: threading.Event) -> None:
        with suppress(OSError):
            while data := near.recv(1 << 16):
                self.sent += data
                if (mark := self.mark) and mark in data:
                    is_marked.set()
                far.sendall(data)
        with suppress(OSError):
            far.shutdown(socket.SHUT_RDWR)

    def back(self, near: socket.socket, far: socket.socket, is_marked: threading.Event) -> None:
        with suppress(OSError):
            while data := far.recv(1 << 16):
                if is_marked.is_set():
                    self.held.add(near)
                    self.released.wait()
                    is_marked.clear()
                near.sendall(data)
        with suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)
