#!/usr/bin/python3
"""Stands before an S3 server, and speaks TLS. It refuses every Nth request, where N is in the file `faults`.

Arguments: a folder with `server.pem` and `faults`, and the port of the S3 server on loopback.
"""
import http.client
import http.server
import itertools
import pathlib
import ssl
import sys

FOLDER, PORT = pathlib.Path(sys.argv[1]), int(sys.argv[2])
REQUESTS = itertools.count(1)


class Gateway(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        every, count = int((FOLDER / "faults").read_text() or 0), next(REQUESTS)
        if every and count % every == 0:
            print("refused", flush=True)
            return self.answer((500, 502, 503)[count % 3], b"<Error><Code>SlowDown</Code></Error>")
        server = http.client.HTTPConnection("127.0.0.1", PORT)
        server.request(self.command, self.path, body, self.headers)
        response = server.getresponse()
        if "continuation-token" in self.path:
            print("a further page", flush=True)
        self.answer(response.status, response.read())

    def answer(self, status, body):
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = relay


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(FOLDER / "server.pem")
gateway = http.server.ThreadingHTTPServer(("", 443), Gateway)
gateway.socket = context.wrap_socket(gateway.socket, server_side=True)
print("listening", flush=True)
gateway.serve_forever()
