"""Download Open-i's two archives from their publisher, resuming a partial download."""

import gzip
import os
import shlex
import zlib
from pathlib import Path

import httpx

from lrta.errors import InputError
from pipelines.console import ProgressReporter, print_status

_ARCHIVES = ("NLMCXR_reports.tgz", "NLMCXR_png.tgz")


def download_openi(base_url: str, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in _ARCHIVES:
        url = f"{base_url.rstrip('/')}/{name}"
        partial_path = output_directory / f"{name}.partial"
        if (output_directory / name).exists():
            continue
        print_status(f"fetching {url}")
        try:
            _download_file(url, partial_path)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{url}: the download stopped ({cause}). Run the command again to resume.") from None
        if not _is_valid_gzip(partial_path):
            partial_path.unlink()
            raise InputError(f"{url}: what came is not a whole archive. Run the command again to start over.")
        partial_path.replace(output_directory / name)
    print_status(
        "Open-i is by Indiana University and the National Library of Medicine, under CC BY-NC-ND 4.0.\n"
        f"Next:\n  lrta run openi --data {shlex.quote(str(output_directory))} --out RUN"
    )


def _download_file(url: str, partial_path: Path) -> None:
    downloaded_bytes = partial_path.stat().st_size if partial_path.exists() else 0
    headers = {"Range": f"bytes={downloaded_bytes}-", "Accept-Encoding": "identity"}
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as response:
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE and downloaded_bytes:
            return
        response.raise_for_status()
        progress = ProgressReporter("MiB")
        with partial_path.open("ab" if response.status_code == httpx.codes.PARTIAL_CONTENT else "wb") as file:
            total_bytes = file.tell() + int(response.headers.get("content-length", 0))
            for chunk in response.iter_raw():
                file.write(chunk)
                progress.update(file.tell() >> 20, total_bytes >> 20)


def _is_valid_gzip(archive: Path) -> bool:
    """gzip's checksum also catches a file that changed on the server between two attempts."""
    try:
        with gzip.open(archive) as file:
            return file.seek(0, os.SEEK_END) > 0
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
