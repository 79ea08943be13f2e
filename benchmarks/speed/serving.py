"""From image files to a report over HTTP. Both servers generate one candidate."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
from inputs import LRTA, LRTA_RUN, get_image_paths, read_split
from timing import ON_GPU, compare_with_peers, format_range, measure_interleaved

from lrta import Reporter
from pipelines.cluster.connection import LOOPBACK, find_free_port

CLIENTS, REQUESTS, ROUNDS = (16, 128, 3) if ON_GPU else (16, 32, 2)
reporter = Reporter.load(LRTA_RUN)
# A study in which no frontal view is recognised would be refused.
studies = [paths for paths in map(get_image_paths, read_split("validation")) if reporter.read_study(paths).pairs]


@contextmanager
def start_server(*command):
    """Yield a function that posts a study by its index."""
    port = find_free_port()
    client = httpx.Client(base_url=f"http://{LOOPBACK}:{port}", timeout=300, trust_env=False)

    def post(index):
        files = [("images", ("image", Path(path).read_bytes())) for path in studies[index % len(studies)]]
        client.post("/v1/reports", files=files, data={"candidates": 1}).raise_for_status()

    with subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.HTTPError):
                    post(0)
                    break
                time.sleep(1)
            yield post
        finally:
            server.terminate()


def post_concurrently(post, index):
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(post, range(index * REQUESTS, (index + 1) * REQUESTS)))


with start_server(*LRTA, "serve", LRTA_RUN, "--port") as post_to_lrta:
    with start_server(sys.executable, Path(__file__).with_name("wrapper.py"), LRTA_RUN) as post_to_peer:
        title = f"{REQUESTS} requests from {CLIENTS} clients"
        compare_with_peers(
            title,
            partial(post_concurrently, post_to_lrta),
            {"FastAPI around generate": partial(post_concurrently, post_to_peer)},
            ROUNDS,
        )

    reporter.generate(studies[0])
    served, direct = measure_interleaved(
        [post_to_lrta, lambda index: reporter.generate(studies[index], candidates=1)], 20
    )
    overhead_milliseconds = [
        1000 * (over_http - in_process) for over_http, in_process in zip(served, direct, strict=True)
    ]
    overhead = format_range(overhead_milliseconds, 0)
    print(f"* One client waits {overhead} ms longer than Reporter.generate's {format_range(direct, 3)} s")
