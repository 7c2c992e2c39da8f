"""Which web pages may use the server."""

from collections.abc import Collection

from starlette.datastructures import Headers


def origin_is_allowed(headers: Headers, allowed: Collection[str]) -> bool:
    origin = headers.get("origin", "")
    if "://" not in origin and origin != "null":
        return True  # not a browser
    is_own_page = origin.lower().partition("://")[2] == headers.get("host", "?").lower()
    return is_own_page or origin in allowed or "*" in allowed
