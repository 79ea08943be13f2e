"""Load-test a running service: 16 clients, and every tenth request invalid. Usage: service_load.py MODEL SOURCE [URL]

Each valid request's response is compared with the report that `Reporter` generates for that study alone.
"""

import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from lrta import InputError, Reporter
from lrta.data.sources import read_source

REQUESTS, CLIENTS, STUDIES = 2000, 16, 60
model, source, address = [*sys.argv[1:], "http://127.0.0.1:8000"][:3]
client = httpx.Client(base_url=address, timeout=300, trust_env=False)

reporter = Reporter.load(model)
valid_requests = []
direct_seconds = 0.0
for study in read_source(Path(source)):
    paths = [Path(image.path) for image in study.images]
    started = time.perf_counter()
    try:
        report = reporter.generate(paths)
    except InputError:
        continue
    direct_seconds += time.perf_counter() - started
    valid_requests.append(([path.read_bytes() for path in paths], [report.findings, report.impression]))
    if len(valid_requests) == STUDIES:
        break
image = valid_requests[0][0][0]
invalid_requests = [[b""], [image[:500]], [b"not an image"], [image] * 9]


def post_request(index):
    if index % 10 == 9:
        images, expected = invalid_requests[index // 10 % len(invalid_requests)], None
    else:
        images, expected = valid_requests[index * 7 % len(valid_requests)]
    response = client.post("/v1/reports", files=[("images", ("image", content)) for content in images])
    if expected is None:
        return f"bad, {response.status_code}"
    actual = response.is_success and [response.json()["findings"], response.json()["impression"]]
    return f"good, {response.status_code}, {'its own' if actual == expected else 'NOT its own'} report"


def monitor_service():
    serve_processes = [
        process
        for process in psutil.process_iter(["cmdline"])
        if "".join(process.info["cmdline"]).startswith(SERVE_PROCESSES)
    ]
    while not finished.wait(1):
        health_responses.append(client.get("/healthz"))
        megabytes.append(sum(process.memory_info().rss for process in serve_processes) / 1e6)


SERVE_PROCESSES = ("ray::ServeReplica", "ray::ProxyActor")
health_responses = []
megabytes = []
finished = threading.Event()
with ThreadPoolExecutor(1) as monitor_pool, ThreadPoolExecutor(CLIENTS) as clients:
    monitor_future = monitor_pool.submit(monitor_service)
    started = time.perf_counter()
    try:
        outcomes = Counter(clients.map(post_request, range(REQUESTS)))
    finally:
        finished.set()
    rate = 0.9 * REQUESTS / (time.perf_counter() - started)
monitor_future.result()

quarter = len(megabytes) // 4
print(dict(outcomes))
speedup = rate * direct_seconds / len(valid_requests)
print(f"{rate:.1f} reports a second, {speedup:.2f} times a loop over Reporter.generate")
print("MB, by quarter:", [round(statistics.mean(megabytes[index * quarter :][:quarter])) for index in range(4)])
slowest = max(response.elapsed.total_seconds() for response in health_responses)
print(f"/healthz: {dict(Counter(response.status_code for response in health_responses))}, at worst in {slowest:.2f} s")
