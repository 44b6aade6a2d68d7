"""Card discovery finds an agent's card from a URL that an admin pasted. It never leaves that URL's origin."""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlencode, urljoin, urlsplit

from a2a_gateway._lib.text import quoted
from a2a_gateway.cards import CardError
from a2a_gateway.cards.document import Card, read_card
from a2a_gateway.cards.interfaces import CARD_PATHS, WELL_KNOWN_PATH, base_path, resolve_url
from a2a_gateway.cards.versions import normalize_card
from a2a_gateway.config.urls import checked_url, origin
from a2a_gateway.upstream.fetch import DocumentFetcher, DocumentNotFound, FetchedDocument, FetchError

_WELL_KNOWN_PATHS = CARD_PATHS[:2]
_OPERATION = re.compile(r"(/v1)?/message:(send|stream)/?$")
_CARD_MEMBERS = {"supportedInterfaces", "supported_interfaces", "protocolVersion", "skills"}
_MOST_REDIRECTS = 3


async def find_card(fetcher: DocumentFetcher, url: str) -> FetchedDocument:
    """Return the unverified card of the agent at `url`. Raises FetchError, which says what each place answered."""
    answers: dict[str, str] = {}
    for first_place in _places(url):
        place = first_place
        for _ in range(1 + _MOST_REDIRECTS):
            if place in answers:
                break
            try:
                document = await fetcher.get(place, None)
                await _require_card_of(url, document, fetcher)
            except CardError as error:
                answers[place] = str(error)
            except DocumentNotFound as error:
                answers[place] = error.answer
                place = _redirect_target(place, error.location) or place
            except FetchError as error:
                if place != url or not answers:  # An RPC endpoint may leave a GET hanging.
                    raise
                answers[place] = str(error)
            else:
                return document
    lines = "".join(f"\n  {place}: {answer}" for place, answer in answers.items())
    hint = "Give the card's own URL or, if the host serves several agents, the URL of one of them."
    raise FetchError(f"no card was found for {url}. These places were tried:{lines}\n{hint}")


def _places(url: str) -> Iterator[str]:
    """Yield the URLs at which the card may be, the most specific first."""
    parts, base = urlsplit(url), _own_path(url)

    def at(path: str, query: str = parts.query) -> str:
        return parts._replace(path=path, query=query).geturl()

    if parts.path.endswith((".json", *CARD_PATHS)):
        yield url
        if parts.path.endswith(_WELL_KNOWN_PATHS):
            yield from (at(base + path) for path in _WELL_KNOWN_PATHS)
        return
    yield at(base + WELL_KNOWN_PATH)
    yield url
    yield from (at(base + path) for path in CARD_PATHS)
    if assistant := re.fullmatch(r"(.*)/a2a/([^/]+)", base):  # LangGraph's server.
        yield at(assistant[1] + WELL_KNOWN_PATH, urlencode({"assistant_id": assistant[2]}))
    while base:
        base = base.rpartition("/")[0]
        yield from (at(base + path) for path in _WELL_KNOWN_PATHS)


def _own_path(url: str) -> str:
    """Return the path below which every card is taken to be this agent's."""
    base = base_path(url)
    return urlsplit(url).path.rpartition("/")[0] if base is None else _OPERATION.sub("", base)


def _redirect_target(place: str, location: str | None) -> str | None:
    with suppress(ValueError):
        if location and origin(target := checked_url(urljoin(place, location))) == origin(place):
            return target
    return None


async def _require_card_of(url: str, document: FetchedDocument, fetcher: DocumentFetcher) -> None:
    """Raise CardError unless the document is a card that names `url` as its endpoint, or is only served below it."""
    if document.body.lstrip().startswith(b"<"):
        raise CardError("a web page, not a card")
    card, signatures = read_card(document.body, fetcher.limits.card_bytes)
    asked, found = urlsplit(url), urlsplit(document.url)
    has_url = "url" in card and ("capabilities" in card or found.path.endswith(".json"))
    if not (signatures or has_url or _CARD_MEMBERS & card.keys()):
        raise CardError("JSON, but not a card")
    own_path, endpoints = _own_path(url), _endpoints(card, document.url)
    if document.url == url and base_path(url) != asked.path.rstrip("/"):  # The admin gave the card's own URL.
        return
    if any(_path_and_query(each) == (own_path, asked.query) for each in endpoints):
        return
    is_below = f"{found.path}/".startswith(f"{own_path}/") and asked.query in ("", found.query)
    if not is_below or (own_path and await _is_served_for_any_name(document, own_path, fetcher)):
        name, elsewhere = quoted(str(card.get("name"))), quoted(next(iter(endpoints), ""), 200)
        raise CardError(f"the card of {name}, which takes calls at {elsewhere} and so may be another agent")


async def _is_served_for_any_name(document: FetchedDocument, own_path: str, fetcher: DocumentFetcher) -> bool:
    """Return whether the host gives this card for a made-up agent too, as one with a default agent does."""
    found = urlsplit(document.url)
    made_up = found._replace(path=own_path + secrets.token_hex(4) + found.path.removeprefix(own_path))
    try:
        return (await fetcher.get(made_up.geturl(), None)).body == document.body
    except (FetchError, CardError):
        return False


def _endpoints(unverified_card: Card, card_url: str) -> list[str]:
    interfaces = normalize_card(unverified_card).get("supportedInterfaces", [])
    return [resolve_url(each.get("url", ""), card_url) for each in interfaces]


def _path_and_query(endpoint: str) -> tuple[str, str] | None:
    try:
        parts = urlsplit(checked_url(endpoint))
    except ValueError:
        return None
    return _OPERATION.sub("", parts.path).rstrip("/"), parts.query
