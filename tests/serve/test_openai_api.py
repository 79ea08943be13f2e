import base64
import socket

import openai
import pytest

from lrta import Reporter
from lrta.inference.schemas import Report


@pytest.fixture
def client(service):
    return openai.OpenAI(base_url=f"{service.address}/v1", api_key="unused", max_retries=0)


def build_user_message(*urls):
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": "Report this."}, *images]}


def encode_data_url(path):
    return f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"


def test_chat_completion_with_several_messages_reports_the_last_one(client, service, pair):
    (model,) = client.models.list()
    messages = [build_user_message("data:image/png;base64,AAAA"), build_user_message(*map(encode_data_url, pair))]
    report = service.post(pair).json()
    expected = str(Report.model_validate(report))
    assert expected.startswith(f"FINDINGS: {report['findings']}\nIMPRESSION: {report['impression']}\n")

    completion = client.chat.completions.create(model=model.id, messages=messages)
    chunks = list(client.chat.completions.create(model=model.id, messages=messages, stream=True))

    assert (completion.object, completion.model, completion.choices[0].finish_reason) == (
        "chat.completion",
        report["model"],
        "stop",
    )
    assert completion.choices[0].message.content == expected
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected


def test_chat_completion_with_http_url_does_not_fetch_it(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/image.png"
        with pytest.raises(openai.UnprocessableEntityError, match="never fetched"):
            client.chat.completions.create(model="any", messages=[build_user_message(url)])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_chat_completion_without_images_responds_422(client):
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        client.chat.completions.create(model="any", messages=[{"role": "user", "content": "Hello"}])
    assert raised.value.code == "no image listed"


def test_chat_completion_reports_usage_in_response_and_stream(client, service, demo, pair):
    report = service.post(pair).json()
    tokenizer = Reporter.load(demo.directory).generator.model.vocabulary.tokenizer
    count = sum(len(tokenizer.encode(report[key], add_special_tokens=False).ids) for key in ("findings", "impression"))
    expected = {"prompt_tokens": 0, "completion_tokens": count, "total_tokens": count}
    request = {"model": "any", "messages": [build_user_message(*map(encode_data_url, pair))]}

    completion = client.chat.completions.create(**request)
    first, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})

    assert count > 0
    assert completion.usage.to_dict() == last.usage.to_dict() == expected
    assert (first.usage, first.choices[0].delta.content, last.choices) == (
        None,
        completion.choices[0].message.content,
        [],
    )
