"""A relay before a test's own engine, which holds one request to make a container, as a busy engine would."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

_ANSWER = b'HTTP/1.1 %d No\r\nContent-Type: application/json\r\nContent-Length: 16\r\n\r\n{"message":"no"}'


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(self.server.engine_socket)
            other_end = {self.request: engine, engine: self.request}
            while True:
                source = select.select(list(other_end), [], [])[0][0]
                if not (chunk := source.recv(1 << 16)):
                    return
                if f"/containers/create?name={self.server.name}".encode() in chunk:
                    self._hold(chunk, engine)
                elif status := self._refusal(chunk):
                    self.request.sendall(_ANSWER % status)
                else:
                    other_end[source].sendall(chunk)

    def _hold(self, request, engine):
        while not request.endswith(b"}"):
            request += self.request.recv(1 << 16)
        if self.server.hangs_up:
            self.request.shutdown(socket.SHUT_RDWR)
        self.server.is_holding.set()
        self.server.may_go_on.wait()
        engine.sendall(request)
        answer = engine.recv(1 << 16)
        self.server.has_answered.set()
        self.request.sendall(answer)

    def _refusal(self, request):
        start = next((start for start in self.server.refuse_once if request.startswith(start)), None)
        return self.server.refuse_once.pop(start, None)


@contextmanager
def slow_to_make(engine, name, *, hangs_up=False):
    """Hold the making of a container whose name starts so, until `may_go_on` is set.

    `refuse_once` maps the start of a request, such as b"DELETE", to the status that the next such request gets.
    """
    path = engine.folder / "slow.sock"
    with socketserver.ThreadingUnixStreamServer(str(path), _Relay) as server:
        server.daemon_threads = True
        server.engine_socket, server.name = str(engine.folder / "engine.sock"), name
        server.hangs_up, server.refuse_once = hangs_up, {}
        server.env = {"DOCKER_HOST": f"unix://{path}"}
        server.is_holding, server.may_go_on, server.has_answered = (threading.Event() for _ in range(3))
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.may_go_on.set()
            server.shutdown()
            path.unlink()
