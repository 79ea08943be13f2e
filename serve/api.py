"""The HTTP routes."""

import asyncio
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, File, Form, Request, Response, UploadFile
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import ConfigDict, Field

from lrta.data.study import MAX_IMAGES_PER_STUDY
from lrta.errors import InputError
from lrta.images.io import ImageBytes, open_image
from lrta.inference.schemas import NOTICE, GenerationOptions, Report
from serve.errors import ErrorResponse, add_error_handlers
from serve.metrics import ServiceMetrics, scrape_metrics
from serve.middleware import AdmissionMiddleware
from serve.openai_api import CountTokens, GenerateReport, build_chat_routes

_PAGE_DIRECTORY = Path(__file__).parent / "page"
_CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
_PREVIEW_SIZE = 768


class ReportRequest(GenerationOptions):
    model_config = ConfigDict(extra="forbid")

    images: list[UploadFile] = Field(description=f"1 to {MAX_IMAGES_PER_STUDY} PNG, JPEG or DICOM files, in any order.")


def build_api(
    model_name: str,
    generate_report: GenerateReport,
    count_tokens: CountTokens,
    decode_pool: Executor,
    api_key: str,
    metrics: ServiceMetrics,
) -> FastAPI:
    # FastAPI's own docs pages would load their scripts from another host.
    api: FastAPI = FastAPIOffline(title="lrta", description=NOTICE, redoc_url=None)
    api.add_middleware(AdmissionMiddleware, api_key=api_key, metrics=metrics)
    add_error_handlers(api, metrics)
    # AdmissionMiddleware checks the key; this dependency only adds it to the OpenAPI schema.
    security_dependencies = [Depends(HTTPBearer(auto_error=False))] if api_key else []
    error_response = {"model": ErrorResponse, "description": "The input, the error and how to fix it."}
    error_responses: dict[int | str, dict[str, Any]] = dict.fromkeys(["4XX", 422, 502, 503], error_response)
    v1 = APIRouter(prefix="/v1", dependencies=security_dependencies, responses=error_responses)

    @v1.post("/reports")
    async def reports(
        form: Annotated[ReportRequest, Form(media_type="multipart/form-data")], request: Request
    ) -> Report:
        """Generate the report of one study."""
        if request.query_params:
            raise InputError("Options go into the form, not the URL: curl -F seed=1", "bad request")
        return await generate_report([await _read_upload(image) for image in form.images], form)

    @v1.post("/previews", response_class=Response, responses={200: {"content": {"image/png": {}}}})
    async def previews(image: Annotated[UploadFile, File()]) -> Response:
        """One image as it is decoded for the model, as a PNG: browsers cannot show DICOM."""
        png = await asyncio.wrap_future(decode_pool.submit(_render_preview, await _read_upload(image)))
        return Response(png, media_type="image/png", headers={"Cache-Control": "no-store"})

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """Responds once the model is ready."""
        return {"status": "ready", "model": model_name}

    @api.get("/metrics", response_class=PlainTextResponse, dependencies=security_dependencies)
    def prometheus_metrics() -> str:
        """Latency, batch size, rejected requests and selectors, for Prometheus."""
        return scrape_metrics()

    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(
            _PAGE_DIRECTORY / "index.html", headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
        )

    v1.include_router(build_chat_routes(model_name, generate_report, count_tokens))
    api.include_router(v1)
    api.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    return api


async def _read_upload(file: UploadFile) -> ImageBytes:
    return ImageBytes(file.filename or "image", await file.read())


def _render_preview(image: ImageBytes) -> bytes:
    with open_image(image, _PREVIEW_SIZE) as radiograph:
        return radiograph.encode_preview(_PREVIEW_SIZE)
