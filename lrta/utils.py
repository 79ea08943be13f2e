"""Small utility functions shared by several packages."""

import re
from collections.abc import Sequence
from typing import TypeVar

from lrta.errors import InputError

Item = TypeVar("Item")


def split_into_chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def check_url(url: str) -> str:
    if not re.fullmatch(r"https?://(?:[\w.-]+|\[[\da-f:]+\])(?::\d+)?(?:/\S*)?", url):
        raise InputError(f"{url}: not an address. Give the API's base, such as https://api.openai.com/v1")
    return url
