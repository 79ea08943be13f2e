import asyncio

import pytest

from serve.uploads import BodyReceiver, OverloadError, UploadTimeoutError


def make_receive(chunks, interval_seconds=0.0, is_complete=True):
    async def receive():
        await asyncio.sleep(interval_seconds if chunks else 60)
        return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks) or not is_complete}

    return receive


def test_body_receiver_at_byte_limit_evicts_the_stalled_upload():
    async def run():
        receiver = BodyReceiver(max_bytes=100)
        stalled = asyncio.create_task(receiver.receive_body(make_receive([bytes(90)], is_complete=False)))
        await asyncio.sleep(0.05)
        body = await receiver.receive_body(make_receive([bytes(30), bytes(30)]))
        with pytest.raises((OverloadError, UploadTimeoutError)):
            await asyncio.wait_for(stalled, 5)
        assert body.byte_count == receiver.complete_bytes == 60

    asyncio.run(run())


def test_body_receiver_with_complete_bodies_at_byte_limit_rejects_until_release():
    async def run():
        receiver = BodyReceiver(max_bytes=100)
        first = await receiver.receive_body(make_receive([bytes(90)]))
        with pytest.raises(OverloadError):
            await receiver.receive_body(make_receive([bytes(30)]))
        receiver.release_body(first)
        assert (await receiver.receive_body(make_receive([bytes(100)]))).byte_count == 100

    asyncio.run(run())


def test_body_receiver_with_steady_upload_outlasts_the_timeout(monkeypatch):
    monkeypatch.setattr("serve.uploads.BODY_TIMEOUT_SECONDS", 1.0)
    receive = make_receive([bytes(4096)] * 15, interval_seconds=0.1)
    assert asyncio.run(BodyReceiver(2**20).receive_body(receive)).byte_count == 15 * 4096
