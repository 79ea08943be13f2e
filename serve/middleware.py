"""Admission control before routing: authentication, request size, queue length and upload timeouts."""

import re
from collections.abc import Mapping
from contextlib import suppress

from fastapi import Response
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from serve.auth import KEY_VARIABLE, has_valid_key, is_local_request
from serve.errors import build_error_response
from serve.metrics import ServiceMetrics
from serve.uploads import MIN_BYTES_PER_SECOND, BodyReceiver, OverloadError, UploadTimeoutError

MAX_REQUEST_BYTES = 256 * 2**20
MAX_QUEUED_REQUESTS = 64
# Concurrent large uploads reach this limit first, so that they cannot exhaust memory.
MAX_QUEUED_BYTES = 2**30
_PROTECTED_PATH = re.compile("/v1/|/metrics")


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, api_key: str, metrics: ServiceMetrics) -> None:
        self._app = app
        self._api_key = api_key
        self._metrics = metrics
        self._body_receiver = BodyReceiver(MAX_QUEUED_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The page, the docs and the health check expose no data and are cheap to serve.
        if scope["type"] != "http" or not _PROTECTED_PATH.search(scope["path"]):
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        content_length = int(headers.get("content-length", 0))
        if error_response := self._check_headers(headers, content_length):
            await error_response(scope, receive, send)
            return
        # The metrics are needed most when the queue is full.
        if scope["path"].endswith("/metrics") and not content_length:
            await self._app(scope, receive, send)
            return
        try:
            with suppress(ClientDisconnect):
                await self._handle_request(scope, receive, send, content_length)
        except UploadTimeoutError:
            message = f"The upload stalled, or was slower than {MIN_BYTES_PER_SECOND >> 10} KiB/s. Send it again."
            await build_error_response(self._metrics, 408, "upload timeout", message)(scope, receive, send)
        except OverloadError:
            message = "The service is busy. Try again in a few seconds."
            await build_error_response(self._metrics, 503, "overloaded", message)(scope, receive, send)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send, content_length: int) -> None:
        if (
            self._body_receiver.complete_count >= MAX_QUEUED_REQUESTS
            or self._body_receiver.complete_bytes + content_length > MAX_QUEUED_BYTES
        ):
            raise OverloadError
        body = await self._body_receiver.receive_body(receive)

        async def replay_body() -> Message:
            return body.messages.popleft() if body.messages else await receive()

        try:
            if self._body_receiver.complete_count > MAX_QUEUED_REQUESTS:  # The queue filled during the upload.
                raise OverloadError
            await self._app(scope, replay_body, send)
        finally:
            self._body_receiver.release_body(body)

    def _check_headers(self, headers: Mapping[str, str], content_length: int) -> Response | None:
        if self._api_key and not has_valid_key(headers, self._api_key):
            error = 401, "no key", "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        elif not self._api_key and not is_local_request(headers):
            error = 403, "not local", f"Without a key, only localhost is answered. Set {KEY_VARIABLE} on the server."
        elif "transfer-encoding" in headers:
            error = 411, "no length", "The upload has no length. Send it with a Content-Length header."
        elif content_length > MAX_REQUEST_BYTES:
            error = 413, "too large", f"The upload is over {MAX_REQUEST_BYTES >> 20} MiB. Send smaller images."
        else:
            return None
        return build_error_response(self._metrics, *error)
