"""A TCP relay in front of a real server, so that a test can take the server away and bring it back."""

import contextlib
import selectors
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit


class Link(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, url):
        target = urlsplit(url)
        super().__init__((target.hostname, 0), Relay)  # The same host, so that a certificate still fits.
        self.target = (target.hostname, target.port)
        self.url = url.replace(f":{target.port}", f":{self.server_address[1]}", 1)
        self.is_cut = self.is_stalled = False

    @contextlib.contextmanager
    def cut(self):
        """Open connections break, and new ones are dropped."""
        self.is_cut = True
        try:
            yield
        finally:
            self.is_cut = False

    @contextlib.contextmanager
    def stalled(self):
        """Connections stay open, and nothing passes."""
        self.is_stalled = True
        try:
            yield
        finally:
            self.is_stalled = False


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        link, near = self.server, self.request
        with (
            contextlib.suppress(OSError),
            socket.create_connection(link.target) as far,
            selectors.DefaultSelector() as selector,
        ):
            for one, other in ((near, far), (far, near)):
                one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(one, selectors.EVENT_READ, other)
            while not link.is_cut:
                for key, _ in selector.select(timeout=0.2):
                    while link.is_stalled:
                        time.sleep(0.1)
                    if link.is_cut or not (data := key.fileobj.recv(1 << 18)):
                        return
                    key.data.sendall(data)


@contextlib.contextmanager
def link_to(url):
    with Link(url) as link:
        threading.Thread(target=link.serve_forever, daemon=True).start()
        try:
            yield link
        finally:
            link.is_cut = True
            link.shutdown()
