"""Error responses, which all share one schema."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from lrta.errors import InputError
from lrta.inference.judge import JudgeAccessError
from lrta.inference.openai_client import KEY_VARIABLE
from serve.metrics import ServiceMetrics

_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    502: {"x-should-retry": "false"},  # OpenAI's clients would retry.
    503: {"Retry-After": "2"},
}


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: None = None
    code: str = Field(description="The error category, such as `not a chest X-ray`.")


class ErrorResponse(BaseModel):
    detail: str = Field(description="The input, the error and how to fix it.")
    error: ErrorDetail = Field(description="The same, where OpenAI's clients look for it.")


def build_error_response(metrics: ServiceMetrics, status: int, reason: str, message: str) -> Response:
    metrics.rejections.inc(tags={"reason": reason})
    error_type = "invalid_request_error" if status < 500 else "server_error"
    error = ErrorDetail(message=message, type=error_type, code=reason)
    return JSONResponse(ErrorResponse(detail=message, error=error).model_dump(), status, _HEADERS_BY_STATUS.get(status))


def add_error_handlers(api: FastAPI, metrics: ServiceMetrics) -> None:
    @api.exception_handler(InputError)
    async def handle_input_error(request: Request, error: InputError) -> Response:
        return build_error_response(metrics, 422, error.reason, str(error))

    @api.exception_handler(JudgeAccessError)
    async def handle_judge_access_error(request: Request, error: JudgeAccessError) -> Response:
        # The error's own message names the judge's URL, which clients need not know.
        message = (
            f"The service's judge answered with {error.reason}. "
            f"The operator must check {KEY_VARIABLE} and the judge's URL and model."
        )
        return build_error_response(metrics, 502, "judge misconfigured", message)

    @api.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"][1:])) or "the body"
        example = " Post the files as `images`: curl -F images=@frontal.png" if field.startswith("images") else ""
        message = f"{ascii(field)[1:-1]}: {first_error['msg']}.{example}"
        return build_error_response(metrics, 422, "bad request", message)

    @api.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        response = build_error_response(metrics, error.status_code, "bad request", error.detail)
        response.headers.update(error.headers or {})
        return response
