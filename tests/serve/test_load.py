"""Stalled uploads and overload, through Ray Serve's proxy."""

import io
import json
import select
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import numpy as np
from PIL import Image

from serve.middleware import MAX_QUEUED_REQUESTS, MAX_REQUEST_BYTES


def start_upload(connections, service, content_length):
    connection = connections.enter_context(socket.create_connection(("127.0.0.1", service.port), timeout=60))
    headers = f"Host: 127.0.0.1\r\nContent-Length: {content_length}\r\nContent-Type: multipart/form-data; boundary=x"
    connection.sendall(f"POST /v1/reports HTTP/1.1\r\n{headers}\r\n\r\n--x\r\n".encode())
    return connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def has_response(connection):
    return bool(select.select([connection], [], [], 0)[0])


def test_service_with_stalled_uploads_serves_others_and_responds_408(service, pair, wait_until):
    with ExitStack() as connections:
        oldest = [start_upload(connections, service, 1000) for _ in range(MAX_QUEUED_REQUESTS + 8)]
        wait_until(lambda: sum(map(has_response, oldest)) >= 8)
        stalled = [start_upload(connections, service, MAX_REQUEST_BYTES) for _ in range(8)]
        slow_upload = start_upload(connections, service, 100_000)

        assert [service.post(pair).status_code for _ in range(2)] == [200, 200]
        assert not any(map(has_response, [*stalled, slow_upload]))

        def send_byte_and_poll():
            with suppress(ConnectionError):
                slow_upload.send(b"a")
            return has_response(slow_upload)

        wait_until(send_byte_and_poll, 60)
        for status, error_body in map(read_response, [slow_upload, *stalled]):
            assert (status, error_body["error"]["code"]) == (408, "upload timeout")
            assert error_body["detail"] == error_body["error"]["message"]


def test_service_with_full_queue_responds_503_and_serves_healthz(service, pair, wait_until):
    # A small file that takes long to decode keeps the queue full.
    file = io.BytesIO()
    Image.fromarray(np.eye(6000, dtype=bool)).save(file, "PNG")
    part = b'Content-Disposition: form-data; name="images"; filename="a.png"\r\n\r\n' + file.getvalue() + b"\r\n--x--"
    with ExitStack() as connections:
        for _ in range(2 * MAX_QUEUED_REQUESTS):
            start_upload(connections, service, len(part) + 5).sendall(part)
        rejection = wait_until(lambda: (response := service.client.get("/v1/models")).status_code == 503 and response)
        assert rejection.headers["Retry-After"] == "2"
        assert service.client.get("/healthz").status_code == 200
        assert service.client.get("/metrics").status_code == 200
    wait_until(lambda: service.post(pair).status_code == 200)
