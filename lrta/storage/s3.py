"""An `s3://` path that implements the subset of pathlib.Path that lrta uses."""

import errno
import os
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from lrta.errors import InputError, StorageError

SCHEME = "s3://"
# S3 has no rename, so a directory contains this marker file while it is being written or removed.
INCOMPLETE = ".incomplete"
# With the SDK's backoff, these retries outlast an outage of one to two minutes.
_MAX_REQUEST_ATTEMPTS = 16
# The SDK retries a request, but not a response body that fails while it is read.
_MAX_BODY_ATTEMPTS = 8
_BODY_BACKOFF_SECONDS = 0.05
_THREAD_COUNT = 8
_MESSAGES_BY_ERROR_CODE = {
    "NoSuchBucket": "there is no such bucket. Create it, or check its name",
    "NoCredentialsError": "no keys were found. Put them in ~/.aws/credentials",
    **dict.fromkeys(
        ["403", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"],
        "access was refused. Check the keys, and what they may do",
    ),
    **dict.fromkeys(
        ["EndpointConnectionError", "ConnectTimeoutError", "ReadTimeoutError", "ConnectionClosedError"],
        "the server cannot be reached. Check the network and AWS_ENDPOINT_URL",
    ),
    **dict.fromkeys(
        ["ResponseStreamingError", "IncompleteReadError", "RetriesExceededError"],
        "the connection was interrupted in every attempt to read a file. Check the network",
    ),
}

_Item = TypeVar("_Item")


class ObjectMetadata(NamedTuple):
    size: int
    etag: str


@dataclass(frozen=True, order=True)
class S3Path:
    bucket: str
    key: str

    @classmethod
    def parse(cls, location: str) -> "S3Path":
        bucket, _, key = location.removeprefix(SCHEME).partition("/")
        return cls(bucket, "") / key

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, posixpath.normpath(f"/{self.key}/{name}").lstrip("/"))

    @property
    def parent(self) -> "S3Path":
        return self / ".."

    @property
    def name(self) -> str:
        return posixpath.basename(self.key) or self.bucket

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def with_name(self, name: str) -> "S3Path":
        return self.parent / name

    def mkdir(self, mode: int = 0, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: an S3 directory exists as soon as it contains an object."""

    def stat(self) -> ObjectMetadata | None:
        try:
            head = self._call_operation("head_object") if self.key else None
        except FileNotFoundError:
            return None
        return head and ObjectMetadata(head["ContentLength"], head["ETag"])

    def is_file(self) -> bool:
        return self.stat() is not None

    def is_dir(self) -> bool:
        return next(self.list_files(page_size=16), None) is not None

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def list_files(self, page_size: int = 1000) -> Iterator[tuple[str, ObjectMetadata]]:
        """Yield the relative name and the metadata of every object under this directory, recursively."""
        for page in self._list_pages(MaxKeys=page_size):
            for file in page.get("Contents", []):
                if not file["Key"].endswith("/"):
                    yield file["Key"].removeprefix(self._prefix), ObjectMetadata(file["Size"], file["ETag"])

    def list_entries(self) -> dict[str, bool]:
        """Map the name of each direct child to whether it is a directory."""
        keys = (
            entry.get("Key") or entry["Prefix"]
            for page in self._list_pages(Delimiter="/")
            for entry in page.get("Contents", []) + page.get("CommonPrefixes", [])
        )
        return {key.removeprefix(self._prefix).rstrip("/"): key.endswith("/") for key in keys if key != self._prefix}

    def read_bytes(self, max_bytes: int | None = None) -> bytes:
        from botocore.exceptions import IncompleteReadError, ReadTimeoutError, ResponseStreamingError
        from urllib3.exceptions import SSLError

        failure_count = 0
        with self._open_client() as client:
            while True:
                # The body's own context manager yields the raw stream, which does not check the content length.
                with closing(client.get_object(Bucket=self.bucket, Key=self.key)["Body"]) as body:
                    try:
                        return _read_body(body, max_bytes)
                    except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError, SSLError):
                        failure_count += 1
                        if failure_count == _MAX_BODY_ATTEMPTS:
                            raise
                time.sleep(_BODY_BACKOFF_SECONDS * 2**failure_count)

    def write_bytes(self, content: bytes) -> None:
        self._call_operation("put_object", Body=content)

    def write_if_unchanged(self, content: bytes, expected: ObjectMetadata | None) -> None:
        """Write conditionally. Raise FileExistsError if the object no longer matches `expected` (None: no object)."""
        condition = {"IfMatch": expected.etag} if expected else {"IfNoneMatch": "*"}
        self._call_operation("put_object", Body=content, **condition)

    def unlink(self, missing_ok: bool = True) -> None:
        self._call_operation("delete_object")

    def remove_directory(self) -> None:
        if self.is_dir():
            with self._clear_and_mark_incomplete():
                pass

    def upload(self, source: Path) -> None:
        """Upload the file or directory `source` to this path, replacing its contents."""
        if source.is_file():
            with self._open_client() as client:
                client.upload_file(str(source), self.bucket, self.key)
            return
        names = [str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()]
        with self._clear_and_mark_incomplete():
            _run_in_threads(lambda name: (self / name).upload(source / name), names)

    def download(self, target: Path) -> None:
        """Download this file or directory to `target`."""
        if self.is_file():
            self._download_file(target)
            return
        files = dict(self.list_files())
        if not files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        incomplete_error = InputError(
            f"{self}: is not completely written. Wait, or run the command that writes it again."
        )
        if INCOMPLETE in files:
            raise incomplete_error
        safe_names = [name for name in files if (target / name).resolve().is_relative_to(target.resolve())]
        _run_in_threads(lambda name: (self / name)._download_file(target / name), safe_names)
        if dict(self.list_files()) != files:
            raise incomplete_error

    def check_access(self) -> None:
        """Raise InputError if the bucket is inaccessible. There are no retries, so a misconfiguration fails fast."""
        try:
            with self._open_client(attempts=1) as client:
                client.list_objects_v2(Bucket=self.bucket, Prefix=self._prefix, MaxKeys=1)
        except StorageError as error:
            raise InputError(str(error)) from None

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _download_file(self, target: Path) -> None:
        from boto3.s3.transfer import TransferConfig

        target.parent.mkdir(parents=True, exist_ok=True)
        config = TransferConfig(num_download_attempts=_MAX_BODY_ATTEMPTS)
        with self._open_client() as client:
            client.download_file(self.bucket, self.key, str(target), Config=config)

    @contextmanager
    def _clear_and_mark_incomplete(self) -> Iterator[None]:
        """Write the INCOMPLETE marker, delete all other objects, and remove the marker after the block."""
        (self / INCOMPLETE).write_bytes(b"")
        _run_in_threads(S3Path.unlink, [self / name for name, _ in self.list_files() if name != INCOMPLETE])
        yield
        (self / INCOMPLETE).unlink()

    def _list_pages(self, **options: Any) -> Iterator[dict[str, Any]]:
        with self._open_client() as client:
            yield from client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self._prefix, **options
            )

    def _call_operation(self, operation: str, **options: Any) -> Any:
        with self._open_client() as client:
            return getattr(client, operation)(Bucket=self.bucket, Key=self.key, **options)

    @contextmanager
    def _open_client(self, attempts: int = _MAX_REQUEST_ATTEMPTS) -> Iterator[Any]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            aws_variables = frozenset((name, value) for name, value in os.environ.items() if name.startswith("AWS_"))
            yield _create_client(attempts, aws_variables)
        except (Boto3Error, BotoCoreError, ClientError, HTTPError) as error:
            cause = error.__context__ if isinstance(error, Boto3Error) and error.__context__ else error
            code = cause.response["Error"].get("Code") if isinstance(cause, ClientError) else type(cause).__name__
            if code in ("404", "NoSuchKey"):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from None
            if code in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(self)) from None
            # The message names only the bucket, because an object key can contain a patient id.
            message = _MESSAGES_BY_ERROR_CODE.get(code, "the request failed. Check the bucket and the AWS settings")
            raise StorageError(f"{SCHEME}{self.bucket}: {message} ({code}).") from None


@lru_cache(maxsize=4)
def _create_client(attempts: int, aws_variables: frozenset[tuple[str, str]]) -> Any:
    """`aws_variables` is only part of the cache key. The SDK itself reads the environment and its config files."""
    import boto3
    from botocore.config import Config

    config = Config(
        retries={"mode": "standard", "total_max_attempts": attempts},
        connect_timeout=5,
        read_timeout=60 if attempts > 1 else 10,
        max_pool_connections=64,
        # Many S3-compatible servers reject the newer checksums.
        request_checksum_calculation="when_required",
    )
    return boto3.Session().client("s3", config=config)


def _read_body(body: Any, max_bytes: int | None) -> bytes:
    """Read up to `max_bytes`. On a truncated body, a sized read returns partial data and only the next read raises."""
    content: bytes = body.read(max_bytes)
    while max_bytes is not None and len(content) < max_bytes and (chunk := body.read(max_bytes - len(content))):
        content += chunk
    return content


def _run_in_threads(function: Callable[[_Item], object], items: Iterable[_Item]) -> None:
    pool = ThreadPoolExecutor(_THREAD_COUNT)
    try:
        list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
