import gzip
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

ARCHIVE = gzip.compress(random.Random(0).randbytes(200_000))


@pytest.fixture
def archive_server():
    state = SimpleNamespace(content=ARCHIVE, truncate_next=False, supports_ranges=True, start_offsets=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = 0
            if state.supports_ranges:
                start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            state.start_offsets.append(start)
            self.send_response(206 if state.supports_ranges else 200)
            self.send_header("Content-Length", str(len(state.content) - start))
            self.end_headers()
            end = 80_000 if state.truncate_next else None
            state.truncate_next = False
            self.wfile.write(state.content[start:end])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_after_truncated_response_resumes(supports_ranges, archive_server, lrta, tmp_path):
    command = ["download", "openi", "--url", archive_server.url, "--out", tmp_path]
    archive_server.truncate_next = True
    archive_server.supports_ranges = supports_ranges
    assert "again to resume" in lrta(*command, status=2).stderr
    lrta(*command)
    lrta(*command)
    assert archive_server.start_offsets == [0, 80_000 if supports_ranges else 0, 0]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(
        ["NLMCXR_reports.tgz", "NLMCXR_png.tgz"], ARCHIVE
    )


def test_download_of_html_page_keeps_no_file(archive_server, lrta, tmp_path):
    archive_server.content = b"<html>Down for maintenance</html>"
    result = lrta("download", "openi", "--url", archive_server.url, "--out", tmp_path, status=2)
    assert "not a whole archive" in result.stderr
    assert not list(tmp_path.iterdir())
