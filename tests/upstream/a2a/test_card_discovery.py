import asyncio
import tomllib
from urllib.parse import unquote

import pytest
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.urls import completed_url
from a2a_gateway.demo.agents import serving
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.a2a.card_discovery import find_card
from a2a_gateway.upstream.fetch import DocumentFetcher, FetchError
from tests.harness.agents import plain_card

NEW, OLD = "/.well-known/agent-card.json", "/.well-known/agent.json"


class Site:
    """Serves `pages` by path and query. A string stands for a card whose endpoint is that path."""

    url, pages, asked = "", None, None

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            target = str(Request(scope).url).removeprefix(self.url)
            self.asked.append(target)
            page = self.pages.get(target) or self.pages.get("*") or Response(status_code=404)
            response = JSONResponse(plain_card(self.url + page)) if isinstance(page, str) else page
            await response(scope, receive, send)


@pytest.fixture(scope="module")
def running_site():
    site = Site()
    with serving(lambda _: site) as url:
        site.url = url.rstrip("/")
        yield site


@pytest.fixture
def site(running_site):
    running_site.pages, running_site.asked = {}, []
    return running_site


def found_at(site, pasted):
    async def find():
        async with HttpClient(Limits(), None) as session:
            return await find_card(DocumentFetcher(session, Limits()), site.url + pasted)

    return asyncio.run(find()).url.removeprefix(site.url)


@pytest.mark.parametrize(
    ("pasted", "place", "endpoint"),
    [
        ("", NEW, "/a2a"),
        ("/", OLD, "/"),
        (NEW, OLD, "/"),
        (OLD, OLD, "/"),
        ("/rpc", NEW, "/rpc/"),
        ("/team/rpc/", "/team" + OLD, "/team/rpc"),
        ("/a2a/tides", "/a2a/tides" + NEW, "/a2a/tides"),
        ("/a2a/7", NEW + "?assistant_id=7", "/a2a/7"),
        ("/?assistant_id=7", NEW + "?assistant_id=7", "/a2a/7"),
        ("/a2a/agents/t/v1/message:send", "/a2a/agents/t" + NEW, "/a2a/agents/t/v1/message:stream"),
        ("/r/a%2Fb/invocations/?qualifier=1", "/r/a/b/invocations" + NEW + "?qualifier=1", "/"),
        ("/engines/1/a2a", "/engines/1/a2a/v1/card", "/engines/1/a2a"),
        ("/protocols/a2a", "/protocols/a2a/agentCard/v1.0", "/protocols/a2a"),
        ("/card", "/card", "/rpc"),
    ],
)
@pytest.mark.parametrize("otherwise", [None, HTMLResponse("<!doctype html>"), JSONResponse({"status": "ok"})])
def test_the_card_is_found_from_what_a_person_would_paste(site, pasted, place, endpoint, otherwise):
    site.pages = {place: endpoint, "*": otherwise}
    assert unquote(found_at(site, pasted)) == place


@pytest.mark.parametrize("pages", [{}, {"*": RedirectResponse(NEW)}])
@pytest.mark.parametrize(("pasted", "other"), [("/a2a/b", "/a2a/a"), ("/b", "/"), ("/rpc?agent=b", "/rpc?agent=a")])
def test_another_agents_card_on_the_host_is_named_and_not_taken(site, pages, pasted, other):
    shared = {NEW: other, NEW + "?assistant_id=b": other, NEW + "?agent=b": other}
    site.pages = pages | shared
    with pytest.raises(FetchError, match="so may be another agent"):
        found_at(site, pasted)
    site.pages = pages | dict.fromkeys(shared, pasted)
    assert found_at(site, pasted) in shared


def test_a_default_card_that_is_served_under_every_name_is_taken_only_by_its_own_url(site):
    site.pages = {"*": "/agents/default"}
    with pytest.raises(FetchError, match="so may be another agent"):
        found_at(site, "/agents/typo")
    assert found_at(site, "/agents/default") == "/agents/default" + NEW
    assert found_at(site, "/agents/typo" + NEW) == "/agents/typo" + NEW


def test_a_redirect_is_followed_only_on_the_origin_and_the_error_says_what_each_place_answered(site):
    elsewhere = site.url.replace("127.0.0.1", "localhost") + "/moved"
    site.pages = {
        NEW: RedirectResponse(elsewhere),
        OLD: Response(status_code=401),
        "/": HTMLResponse("<html>"),
        "/v1/card": RedirectResponse("/v1/card"),
        "/agentCard/v1.0": Response('{"skills": [], "skills": []}'),
        "/moved": "/",
    }
    with pytest.raises(FetchError) as error:
        found_at(site, "/")
    for place, answer in {
        NEW: f'redirects to "{elsewhere}"',
        OLD: "answered HTTP 401, so it needs credentials",
        "/": "a web page",
        "/agentCard/v1.0": 'the card is not valid JSON: the key "skills" appears twice',
        "/agentCard/v0.3": "answered HTTP 404",
    }.items():
        assert f"\n  {site.url}{place}: {answer}" in str(error.value)
    assert ("/moved" in site.asked, site.asked.count("/v1/card")) == (False, 1)
    site.pages[NEW] = RedirectResponse("/moved")
    assert found_at(site, "/") == "/moved"


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        (" agent.example/a2a#top\n", "https://agent.example/a2a"),
        ("localhost:8000", "http://localhost:8000"),
        ("https://localhost:8000/?a=b", "https://localhost:8000/?a=b"),
        ("http://0.0.0.0:8000", "http://127.0.0.1:8000"),
        ("[::]:8000", "http://[::1]:8000"),
    ],
)
def test_a_pasted_url_is_completed(typed, url):
    assert completed_url(typed) == url


def test_the_gateway_watches_the_place_that_was_found_and_no_other(gateway, site):
    site.pages = {"/a/v1/card": "/a", "*": HTMLResponse("<html>")}
    added = gateway.cli("agent", "add", "found", site.url.removeprefix("http://") + "/a", "--vouch", "--json").json
    entry = tomllib.loads((gateway.home / "policy/trust.toml").read_text())["agents"]["found"]
    assert (entry["url"], entry["card_url"], added["url"]) == (site.url + "/a", *[site.url + "/a/v1/card"] * 2)
    site.pages["/a" + NEW], site.asked = "/other", []
    assert gateway.cli("agent", "diff", "found", "--json").json["state"] == "vouched"
    assert set(site.asked) == {"/a/v1/card"}
    gateway.cli("agent", "remove", "found")
