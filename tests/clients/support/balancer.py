"""One endpoint before three zones, as a load balancer gives an AWS client."""

import contextlib
import select
import socket
import socketserver
import threading
from collections.abc import Callable

from .cluster import PORTS, ZONES, Cluster


class Balancer(socketserver.ThreadingTCPServer):
    """Sends each connection to the first zone that takes it."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, cluster: Cluster) -> None:
        port = next(PORTS)
        super().__init__(("127.0.0.1", port), Relay)
        self.cluster = cluster
        self.url = f"http://127.0.0.1:{port}"
        # If set, the next reply is dropped with its connection, once this has run.
        self.instead_of_reply: Callable[[], None] | None = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def connect(self) -> socket.socket:
        for zone in ZONES:
            with contextlib.suppress(ConnectionError):
                return socket.create_connection(("127.0.0.1", self.cluster.ports[zone]))
        raise ConnectionRefusedError("no zone is up")


class Relay(socketserver.BaseRequestHandler):
    server: Balancer

    def handle(self) -> None:
        with contextlib.suppress(OSError), self.server.connect() as node:
            other = {self.request: node, node: self.request}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is node and (instead := self.server.instead_of_reply):
                    self.server.instead_of_reply = None
                    return instead()
                other[source].sendall(data)
