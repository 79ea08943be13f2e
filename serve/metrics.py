"""The service's Prometheus metrics, exported through Ray. No label contains user input."""

import re
from contextlib import suppress

import httpx
import ray
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.serve.metrics import Counter, Histogram

_LRTA_METRIC_LINE = re.compile(r"(?:# \w+ )?(ray_lrta_\w+?)(?:_bucket|_sum|_count)?[ {]")


class ServiceMetrics:
    def __init__(self) -> None:
        self.report_seconds = Histogram(
            "lrta_report_seconds", "From a received study to its report.", [0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60]
        )
        self.batch_size = Histogram("lrta_batch_size", "Studies that were generated in one batch.", [1, 2, 4, 8, 16])
        self.rejections = Counter("lrta_refusals", "Requests that were refused.", ("reason",))
        self.reports = Counter("lrta_reports", "Reports, by the selector that decided.", ("selector",))


def scrape_metrics() -> str:
    """Collect every replica's metrics. Ray's exporters need the cluster token, which Prometheus should not have."""
    lines: list[str] = []
    for node in ray.nodes():
        if not node["Alive"]:
            continue
        exporter_url = httpx.URL("http://node/metrics", host=node["NodeManagerAddress"], port=node["MetricsExportPort"])
        with suppress(httpx.TransportError):  # A node that has just died must not hide the others.
            response = httpx.get(exporter_url, headers=get_auth_headers_if_auth_enabled({}), trust_env=False)
            lines += response.text.splitlines()
    # The exposition format requires a metric's lines to be contiguous, under one HELP and TYPE header.
    metric_name_by_line = {line: match[1] for line in lines if (match := _LRTA_METRIC_LINE.match(line))}
    return "".join(f"{line}\n" for line in sorted(metric_name_by_line, key=metric_name_by_line.__getitem__))
