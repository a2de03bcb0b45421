"""A relay before a test's own engine, which holds one request to make a container, as a busy engine would."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        server = self.server
        with socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(server.engine_socket)
            other_end = {self.request: engine, engine: self.request}
            is_held = False
            while True:
                source = select.select(list(other_end), [], [])[0][0]
                if not (chunk := source.recv(1 << 16)):
                    break
                if f"/containers/create?name={server.name}".encode() in chunk:
                    is_held = True
                    server.is_holding.set()
                    server.may_go_on.wait()
                other_end[source].sendall(chunk)
                if is_held and source is engine:
                    server.has_answered.set()
            if is_held:  # the caller has gone, and the engine makes the container all the same
                engine.recv(1 << 16)
        if is_held:
            server.has_answered.set()


@contextmanager
def slow_to_make(engine, name):
    """Hold the making of a container whose name starts so, until `may_go_on` is set."""
    path = engine.folder / "slow.sock"
    with socketserver.ThreadingUnixStreamServer(str(path), _Relay) as server:
        server.daemon_threads = True
        server.engine_socket, server.name = str(engine.folder / "engine.sock"), name
        server.env = {"DOCKER_HOST": f"unix://{path}"}
        server.is_holding, server.may_go_on, server.has_answered = (threading.Event() for _ in range(3))
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.may_go_on.set()
            server.shutdown()
            path.unlink()
