"""An OpenAI-compatible chat completions API. A message's images are the study; its text is ignored."""

import asyncio
import base64
import json
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from lrta.errors import InputError
from lrta.images.io import ImageBytes
from lrta.inference.schemas import MAX_SEED, GenerationOptions, Report

GenerateReport = Callable[[list[ImageBytes], GenerationOptions], Awaitable[Report]]
CountTokens = Callable[[Report], int]
_MAX_ITEMS = 100


class ImageUrl(BaseModel):
    url: str = Field(description="A base64 `data:` URL of a PNG, JPEG or DICOM file. No other URL is fetched.")


class ContentPart(BaseModel):
    type: str
    image_url: ImageUrl | None = None


class ChatMessage(BaseModel):
    role: str
    content: Annotated[list[ContentPart], Field(max_length=_MAX_ITEMS)] | str | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = Field(None, description="Adds a last chunk that has `usage` and no choices.")


class ChatRequest(BaseModel):
    model: str = Field("", description="Any name reaches the model that is being served.")
    messages: list[ChatMessage] = Field(max_length=_MAX_ITEMS, description="The last user message holds the study.")
    seed: int | None = None
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class AssistantMessage(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str


class CompletionChoice(BaseModel):
    index: int = 0
    message: AssistantMessage
    finish_reason: Literal["stop"] = "stop"


class Usage(BaseModel):
    prompt_tokens: int = Field(description="Always 0: the messages' text is not read, and images are not counted.")
    completion_tokens: int = Field(description="The findings and the impression, in the model's own tokenizer.")
    total_tokens: int


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[CompletionChoice]
    usage: Usage


class ModelInfo(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "lrta"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelInfo]


def build_chat_routes(model_name: str, generate_report: GenerateReport, count_tokens: CountTokens) -> APIRouter:
    router = APIRouter()
    model = ModelInfo(id=model_name, created=int(time.time()))

    @router.get("/models")
    async def models() -> ModelList:
        """The one model that is being served."""
        return ModelList(data=[model])

    @router.post(
        "/chat/completions", response_model=ChatCompletion, responses={200: {"content": {"text/event-stream": {}}}}
    )
    async def chat_completions(request: ChatRequest) -> Any:
        """Generate the report of the images in the last user message."""
        images = await asyncio.to_thread(_extract_images, request.messages)
        report = await generate_report(images, GenerationOptions(seed=(request.seed or 0) % (MAX_SEED + 1)))
        choices = [CompletionChoice(message=AssistantMessage(content=str(report)))]
        token_count = count_tokens(report)
        usage = Usage(prompt_tokens=0, completion_tokens=token_count, total_tokens=token_count)
        completion = ChatCompletion(
            id=f"chatcmpl-{uuid.uuid4().hex}",
            created=int(time.time()),
            model=report.model,
            choices=choices,
            usage=usage,
        )
        include_usage = bool(request.stream_options and request.stream_options.include_usage)
        return _build_stream_response(completion, include_usage) if request.stream else completion

    return router


def _extract_images(messages: list[ChatMessage]) -> list[ImageBytes]:
    # Earlier messages hold earlier studies, perhaps of other patients.
    content = next((message.content for message in reversed(messages) if message.role == "user"), None)
    urls = [part.image_url.url for part in content if part.image_url] if isinstance(content, list) else []
    if not urls:
        raise InputError("The last user message has no image. Add the study as image_url parts.", "no image listed")
    return [_decode_data_url(f"image {number}", url) for number, url in enumerate(urls, start=1)]


def _decode_data_url(name: str, url: str) -> ImageBytes:
    prefix, _, encoded = url.partition(",")
    if not (prefix.startswith("data:") and prefix.endswith(";base64")):
        raise InputError(f"{name}: URLs are never fetched. Send it as data:image/png;base64,...", "bad request")
    try:
        return ImageBytes(name, base64.b64decode(encoded))
    except ValueError:
        raise InputError(f"{name}: the base64 is damaged. Encode the file again.", "bad request") from None


def _build_stream_response(completion: ChatCompletion, include_usage: bool) -> Response:
    """The report is selected among complete candidates, so it is sent as one chunk."""
    delta = {"index": 0, "delta": completion.choices[0].message.model_dump(), "finish_reason": "stop"}
    chunk = completion.model_dump(exclude={"usage"}) | {"object": "chat.completion.chunk", "choices": [delta]}
    chunks = [chunk]
    if include_usage:
        chunks = [chunk | {"usage": None}, chunk | {"choices": [], "usage": completion.usage.model_dump()}]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    return Response(f"{events}data: [DONE]\n\n", media_type="text/event-stream")
