"""A client for a user-specified OpenAI-compatible chat endpoint. Request data leaves this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from lrta.errors import InputError
from lrta.utils import check_url

if TYPE_CHECKING:
    from openai import OpenAI

# Not OPENAI_API_KEY: a key that is set for other programs must not be sent to an arbitrary URL.
KEY_VARIABLE = "LRTA_ENDPOINT_KEY"


class ChatCompletionError(Exception):
    """The message is a short reason that contains no data from the request or the response."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status

    @property
    def is_transient(self) -> bool:
        """Whether the server was unreachable or overloaded, so that the same request can succeed later."""
        return str(self) in ("time-out", "no connection") or self.status in (408, 409, 429) or (self.status or 0) >= 500


@dataclass
class ChatClient:
    url: str
    model: str
    seconds: float = 30.0  # The timeout of each request.
    retries: int = 1

    def __post_init__(self) -> None:
        check_url(self.url)

    def request_completion(self, messages: list[Any], **options: Any) -> str:
        client = self._client
        with _translate_client_errors():
            choice = client.chat.completions.create(model=self.model, messages=messages, **options).choices[0]
            text = choice.message.content
            refusal = choice.message.refusal
            finish_reason = choice.finish_reason
        if refusal or finish_reason == "content_filter":
            raise ChatCompletionError("refusal")
        if finish_reason == "length" or not isinstance(text, str):
            raise ChatCompletionError("incomplete reply")
        return text

    def list_models(self) -> list[str]:
        client = self._client
        with _translate_client_errors():
            return [model.id for model in client.models.list().data]

    @cached_property
    def _client(self) -> "OpenAI":
        import openai

        url_parts = urlsplit(self.url)
        key = os.environ.get(KEY_VARIABLE, "").strip() or "none"
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE}: has a character that an HTTP header cannot hold. Copy the key again.")
        headers = {"Accept": "application/json", "Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        if "/openai/" in url_parts.path:  # Azure's deployments take the key in this header.
            headers["api-key"] = key

        class Client(openai.OpenAI):
            @property
            def default_headers(self) -> dict[str, Any]:
                """The base class adds OPENAI_CUSTOM_HEADERS, OPENAI_ORG_ID and OPENAI_PROJECT_ID, for any URL."""
                return headers | {"User-Agent": self.user_agent}

        is_local = url_parts.hostname in ("localhost", "127.0.0.1", "::1")
        return Client(
            base_url=url_parts._replace(query="", path=url_parts.path.removesuffix("/chat/completions")).geturl(),
            api_key=key,
            default_query=dict(parse_qsl(url_parts.query)),
            timeout=self.seconds,
            max_retries=self.retries,
            # A redirect, or a proxy in front of a local server, would reach a host that the user did not specify.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_local),
        )


@contextmanager
def _translate_client_errors() -> Iterator[None]:
    import openai

    try:
        yield
    except openai.APITimeoutError:
        raise ChatCompletionError("time-out") from None
    except openai.APIConnectionError:
        raise ChatCompletionError("no connection") from None
    except openai.APIStatusError as error:
        raise ChatCompletionError(f"HTTP {error.status_code}", error.status_code) from None
    except (AttributeError, LookupError, TypeError, ValueError):  # The client does not validate replies.
        raise ChatCompletionError("unreadable reply") from None
