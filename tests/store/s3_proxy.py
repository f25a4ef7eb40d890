"""A proxy on loopback that puts a network's faults between ctprep and the test's own server."""

from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate</Message></Error>"


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, "slow down", "cut" or "no reply" for each request."""

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.target_port, self.requests = server_port, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda method, path: None

    def fail(self, how, method, ending, times=1):
        """Spoil the next matching requests. The list that is returned empties as they come."""
        left = [how] * times

        def fault(asked, path):
            return left.pop() if left and asked == method and path.endswith(ending) else None

        self.fault = fault
        return left


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        self.close_connection = True
        if fault == "slow down":
            status, headers, data = 503, {}, SLOW_DOWN
        else:
            server = HTTPConnection("127.0.0.1", self.server.target_port)
            server.request(self.command, self.path, body, dict(self.headers))
            reply = server.getresponse()
            status, data = reply.status, reply.read()
            headers = {name: value for name, value in reply.getheaders() if name.lower() == "etag"}
            server.close()
        if fault != "no reply":
            self.send_response_only(status)
            for name, value in {
                **headers,
                "Content-Length": len(data),
                "Connection": "close",
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_PUT = do_DELETE = forward
