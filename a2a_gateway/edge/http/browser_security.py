"""The security headers, cookie rules and origin check that the sign-in pages and the console share."""

from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
BASE_CSP = "default-src 'none'; base-uri 'none'; frame-ancestors 'none'"


class BrowserSecurity:
    """The cookie rules and the same-origin check for pages at the gateway's public URL."""

    def __init__(self, public_url: str) -> None:
        url = urlsplit(public_url)
        self.url, self.host, self.prefix = public_url, url.netloc, url.path
        self._origin, self._is_secure = f"{url.scheme}://{url.netloc}", url.scheme == "https"
        # With "__Host-", a sibling domain cannot plant the cookie. That prefix needs https and the path "/".
        self._cookie_prefix = "__Host-a2a-gateway-" if self._is_secure else "a2a-gateway-"

    def is_cross_origin(self, request: Request) -> bool:
        return request.headers.get("origin", self._origin) != self._origin

    def cookies(self, request: Request) -> dict[str, str]:
        prefix = self._cookie_prefix
        return {name.removeprefix(prefix): value for name, value in request.cookies.items() if name.startswith(prefix)}

    def set_cookie(self, response: Response, name: str, value: str, path: str, seconds: int) -> None:
        name, path = self._cookie_prefix + name, "/" if self._is_secure else self.prefix + path
        response.set_cookie(name, value, seconds, path=path, secure=self._is_secure, httponly=True, samesite="lax")
