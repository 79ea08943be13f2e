"""Access control: a client needs the API key or, if none is set, must be on this machine."""

import hmac
import ipaddress
import os
import re
from collections.abc import Mapping

from lrta.errors import InputError

KEY_VARIABLE = "LRTA_API_KEY"
_MIN_KEY_LENGTH = 16


def get_api_key(host: str) -> str:
    """Return the API key for a service that listens on `host`. It can be empty only on loopback."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if (key or not _is_loopback(host)) and len(key) < _MIN_KEY_LENGTH:
        raise InputError(
            f"Serving on {host} needs {KEY_VARIABLE} to hold a key of {_MIN_KEY_LENGTH} or more characters"
            f"{', or to be unset' if _is_loopback(host) else ''}. Make one with `openssl rand -hex 24`."
        )
    return key


def has_valid_key(headers: Mapping[str, str], key: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return hmac.compare_digest(token.strip().encode("latin-1"), key.encode()) and scheme.lower() == "bearer"


def is_local_request(headers: Mapping[str, str]) -> bool:
    """Return False for a cross-origin browser request, including one that uses DNS rebinding."""
    host = headers.get("host", "")
    same_origin = headers.get("origin") in (None, f"http://{host}")
    return same_origin and _is_loopback(re.sub(r":\d+$", "", host).strip("[]"))


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
