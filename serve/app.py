"""The deployment: one model, with concurrent requests batched dynamically."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import ray
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, PositiveInt
from ray import serve

from lrta.environment import restore_gc_thresholds
from lrta.errors import InputError
from lrta.hardware import get_usable_core_count
from lrta.images.io import ImageBytes
from lrta.inference.judge import Judge
from lrta.inference.schemas import GenerationOptions, Report
from lrta.settings import JudgeSettings
from serve.api import build_api
from serve.auth import get_api_key
from serve.metrics import ServiceMetrics
from serve.middleware import MAX_QUEUED_REQUESTS
from serve.uploads import MAX_UPLOADS

if TYPE_CHECKING:
    from lrta.inference.reporter import StudyInput

MAX_BATCH_SIZE = 16
_DECODE_THREADS = 8


@serve.deployment(
    # Above AdmissionMiddleware's limits, so that it can reject requests immediately and /healthz is never queued.
    max_ongoing_requests=2 * (MAX_QUEUED_REQUESTS + MAX_UPLOADS),
    # These wait in the proxy while no replica is ready.
    max_queued_requests=MAX_QUEUED_REQUESTS,
    backpressure_config={"retry_after_s": 2},
    # A new model's replicas start before the old one's stop.
    max_surge_percent=100,
    # The access log would record whatever a client puts into a URL.
    logging_config={"enable_access_log": False},
)
@serve.ingress()
class ReportService:
    def __init__(self, args: "ServiceArguments", keys_ref: "ray.ObjectRef[dict[str, str]] | None" = None) -> None:
        """`keys_ref` holds environment variables that the nodes lack. Ray's dashboard never shows an object's value."""
        if keys_ref is not None:
            os.environ.update(ray.get(keys_ref))
        self._api_key = get_api_key(get_proxy_address()[0])
        if judge := Judge.from_settings(args.judge):
            judge.check_access()
        import torch

        from lrta.inference.reporter import Reporter
        from serve.token_counting import build_token_counter

        _bind_replica_to_node_address()
        torch.set_num_threads(args.threads or get_usable_core_count())
        self._reporter = Reporter.load(args.model, judge=judge)
        self._count_tokens = build_token_counter(self._reporter.generator)
        restore_gc_thresholds()
        # Every thread that computes starts its own pool of intra-op threads.
        self._generation_pool = ThreadPoolExecutor(1)
        self._judge_pool = ThreadPoolExecutor(MAX_QUEUED_REQUESTS)
        # Decodes block on the pixel budget, so they stay out of the event loop's default pool.
        self._decode_pool = ThreadPoolExecutor(_DECODE_THREADS)
        self._metrics = ServiceMetrics()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(
            self._reporter.name,
            self._generate_report,
            self._count_tokens,
            self._decode_pool,
            self._api_key,
            self._metrics,
        )

    async def _generate_report(self, images: list[ImageBytes], options: GenerationOptions) -> Report:
        start_time = time.monotonic()
        # Decode before batching, so that an invalid file is rejected without queueing.
        study = await asyncio.wrap_future(self._decode_pool.submit(self._reporter.read_study, images))
        result: Report | InputError = await self._generate_batch(replace(study, choices=options))
        if isinstance(result, InputError):
            raise result
        # After the batch and in a separate pool, so that a slow judge blocks no other request.
        if self._reporter.judge:
            (result,) = await asyncio.wrap_future(self._judge_pool.submit(self._reporter.apply_judge, [result]))
        self._metrics.report_seconds.observe(time.monotonic() - start_time)
        self._metrics.reports.inc(tags={"selector": result.selector})
        return result

    @serve.batch(max_batch_size=MAX_BATCH_SIZE, batch_wait_timeout_s=0.001)
    async def _generate_batch(self, studies: "list[StudyInput]") -> list[Report | InputError]:
        self._metrics.batch_size.observe(len(studies))
        return await asyncio.wrap_future(self._generation_pool.submit(self._reporter.generate_batch, studies))


class ServiceArguments(BaseModel):
    """The `args` of config.yaml."""

    model_config = ConfigDict(extra="forbid")

    model: str
    threads: PositiveInt | None = None
    judge: JudgeSettings = JudgeSettings()


def build_app(args: ServiceArguments) -> serve.Application:
    return bind_service(args, {})


def bind_service(
    args: ServiceArguments, resources: dict[str, Any], keys_ref: "ray.ObjectRef[dict[str, str]] | None" = None
) -> serve.Application:
    return ReportService.options(ray_actor_options=resources).bind(args, keys_ref)  # type: ignore[attr-defined]


def get_proxy_address() -> tuple[str, int]:
    """Return the host and port that this cluster's Serve proxy listens on, regardless of which process started it."""
    from ray.serve.context import _get_global_client

    client = _get_global_client()
    assert client is not None
    return client.http_config.host or "", client.http_config.port


def _bind_replica_to_node_address() -> None:
    """Serve opens each replica's internal gRPC port on every interface, and has no setting for it."""
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    address = f"{ray.util.get_node_ip_address()}:0"
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)
