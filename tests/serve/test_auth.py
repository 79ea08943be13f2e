import pytest

from lrta import InputError
from serve.auth import get_api_key, has_valid_key, is_local_request


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.example"])
@pytest.mark.parametrize("key", ["", "short"])
def test_get_api_key_non_loopback_host_without_valid_key_raises_input_error(host, key, monkeypatch):
    monkeypatch.setenv("LRTA_API_KEY", key)
    with pytest.raises(InputError, match="needs LRTA_API_KEY"):
        get_api_key(host)


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "localhost", "[::1]:8000"])
def test_is_local_request_loopback_host_returns_true(host):
    assert is_local_request({"host": host, "origin": f"http://{host}"})


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer sécret", "Basic secret", "secret"])
def test_has_valid_key_wrong_header_returns_false(header):
    assert has_valid_key({"authorization": "Bearer secret"}, "secret")
    assert not has_valid_key({"authorization": header}, "secret")
