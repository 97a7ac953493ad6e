"""A loopback proxy in front of an S3 server, which counts requests and can fail one in five."""

import http.client
import random
import threading
from http.server import BaseHTTPRequestHandler

from tests.support.hub import Server


class Proxy:
    def __init__(self, port, fails):
        self.port, self.fails = port, fails
        self.requests, self.failures = [], []
        self.random, self.lock = random.Random(0), threading.Lock()
        self.server = Server(("127.0.0.1", 0), type("Handler", (Handler,), {"proxy": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *failure):
        self.server.shutdown()
        self.server.server_close()

    def intercept(self, method, path, headers, body):
        """Tests replace this to play other servers: it may edit `headers`, or return an error."""

    def fate(self, method, path):
        with self.lock:
            self.requests.append((method, path))
            if not self.fails or len(self.requests) % 5:
                return None
            self.failures.append(self.random.choice(["refused", "reply lost", "reply cut"]))
            return self.failures[-1]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    proxy: Proxy

    def log_message(self, *args):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fate = self.proxy.fate(self.command, self.path)
        if fate == "refused":
            return self.reply(503, [("Content-Length", "0")], b"")
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        if error := self.proxy.intercept(self.command, self.path, headers, body):
            status, code = error
            text = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            return self.reply(status, [("Content-Length", str(len(text)))], text)
        upstream = http.client.HTTPConnection("127.0.0.1", self.proxy.port)
        upstream.request(self.command, self.path, body, headers)
        answer = upstream.getresponse()
        data, headers = answer.read(), dict(answer.getheaders())
        upstream.close()
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = str(len(data))
        self.close_connection = fate is not None
        if fate == "reply lost" or (fate and not data):
            return None
        return self.reply(answer.status, headers.items(), data[: len(data) // 2] if fate else data)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
