"""S3 responses with a truncated body."""

import socket
import struct
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from lrta.data.validation import check_image
from lrta.errors import StorageError

CONTENT = bytes(range(256)) * 400


@pytest.fixture(params=["close", "reset"])
def proxy(request, s3, s3_server, monkeypatch, pair):
    """A loopback proxy in front of the S3 server. It halves the next `truncation_count` GET bodies."""
    (s3 / "file").write_bytes(CONTENT)
    (s3 / "image.png").upload(pair[0])
    state = SimpleNamespace(truncation_count=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with closing(HTTPConnection(s3_server.endpoint.removeprefix("http://"))) as upstream:
                upstream.request(self.command, self.path, headers=dict(self.headers))
                response = upstream.getresponse()
                body = response.read()
            self.send_response_only(response.status)
            for name, value in [*response.getheaders(), ("Connection", "close")]:
                self.send_header(name, value)
            self.end_headers()
            if not (body and state.truncation_count):
                self.wfile.write(body)
                return
            state.truncation_count -= 1
            self.wfile.write(body[: len(body) // 2])
            if request.param == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("lrta.storage.s3._BODY_BACKOFF_SECONDS", 0, raising=False)
        yield state
        server.shutdown()


@pytest.mark.parametrize("max_bytes", [None, 80_000, len(CONTENT), 2**20])
def test_read_bytes_truncated_body_is_retried(max_bytes, s3, proxy):
    proxy.truncation_count = 2
    assert (s3 / "file").read_bytes(max_bytes) == CONTENT[:max_bytes]
    assert proxy.truncation_count == 0


def test_download_truncated_body_is_retried(s3, proxy, tmp_path):
    proxy.truncation_count = 6
    (s3 / "file").download(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == CONTENT


def test_check_image_truncated_body_gives_the_original_image(s3, proxy, pair):
    proxy.truncation_count = 1
    assert check_image(f"{s3}/image.png") == check_image(str(pair[0]))


@pytest.mark.parametrize("operation", ["read", "check_image", "download"])
def test_s3_exhausted_retries_raise_storage_error(operation, s3, proxy, tmp_path):
    proxy.truncation_count = 1000
    operations = {
        "read": (s3 / "file").read_bytes,
        "check_image": lambda: check_image(f"{s3}/image.png"),
        "download": lambda: (s3 / "file").download(tmp_path / "copy"),
    }
    with pytest.raises(StorageError, match="connection was interrupted"):
        operations[operation]()
    assert not list(tmp_path.glob("copy*"))
