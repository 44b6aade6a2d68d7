"""The file checks look at a file's name, media type and URL: `file_name`, `media_type` and `file_host`."""

import re

from a2a_gateway.config.addresses import address_from, is_public
from a2a_gateway.guard.checks.foreign_images import is_allowed, web_host_of
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection

_RUNS_WHEN_SHOWN = re.compile(r"text/html|.*(svg\+xml|xhtml\+xml)|application/(x-msdownload|hta|x-mimearchive)")
_IS_A_SCRIPT = re.compile(r".*(javascript|ecmascript)|(application|text)/x-(sh|shellscript)")
_ACTIVE_ENDINGS = {
    **dict.fromkeys(("htm", "html", "shtml"), "text/html"),
    **dict.fromkeys(("xht", "xhtml"), "application/xhtml+xml"),
    **dict.fromkeys(("mht", "mhtml"), "application/x-mimearchive"),
    **dict.fromkeys(("svg", "svgz"), "image/svg+xml"),
    "exe": "application/x-msdownload",
    "hta": "application/hta",
}
_LEAVES_ITS_FOLDER = re.compile(r"^([/\\~]|[A-Za-z]:)|(^|[/\\])\.\.([/\\]|$)|[\x00-\x1f]")
# The last label starts with a letter, since resolvers read 127.1 and 0x7f.1 as addresses.
_DOMAIN = re.compile(r"(?:[a-z0-9_-]+\.)+(?P<top>[a-z][a-z0-9-]*)\.?")
_PRIVATE_DOMAINS = frozenset(
    {"arpa", "consul", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "localhost", "svc"}
)


def checked_name(inspection: ContentInspection, name: str, where: str) -> str:
    """Return the file's name, reduced to its last segment if it would leave its folder and the mode is `redact`."""
    if _LEAVES_ITS_FOLDER.search(name) and not re.match(r"~[^/\\]+$", name):
        if inspection.note("file_name", "escaping_path", where):
            return re.split(r"[/\\:\x00-\x1f]", name)[-1].strip(".~") or "file"
    elif "/" in name or "\\" in name:
        inspection.note("file_name", "path", where, "flag" if inspection.checks.file_name == "redact" else None)
    return name


def check_type(inspection: ContentInspection, media_type: str, name: str, where: str) -> Finding | None:
    """Return the finding for which a file of this type and name must be withheld, if there is one."""
    essence = essence_of(media_type)
    declared = [essence_of(each) for each in inspection.media_types]
    # A user may save and open a file in a reply. To an agent, a script or a page's name is only source code.
    is_reply = inspection.direction == "reply"
    _, dot, ending = name.rstrip(". ").lower().rpartition(".")
    last_listed = essence_of(media_type.rpartition(",")[2])  # Of several types, a browser takes the last.
    for each in (essence, last_listed, _ACTIVE_ENDINGS.get(ending, "") if is_reply and dot else ""):
        if each not in declared and (_RUNS_WHEN_SHOWN.fullmatch(each) or (is_reply and _IS_A_SCRIPT.fullmatch(each))):
            return inspection.note("media_type", "active_type", where, action="withheld")
    family = essence.partition("/")[0]  # Many cards say just "text".
    if essence and declared and not {essence, "*/*", f"{family}/*", family}.intersection(declared):
        mode = inspection.checks.media_type
        inspection.note("media_type", "undeclared_type", where, "flag" if mode == "redact" else mode)
    return None


def check_url(inspection: ContentInspection, url: str, where: str) -> Finding | None:
    """Return the finding for which a file at this URL must be withheld, if there is one. No name is resolved."""
    scheme, colon, _ = url[:64].lower().partition(":")
    if is_allowed(url, inspection.hosts) or (colon and scheme in inspection.checks.schemes):
        return None
    if scheme == "https" and _is_public(web_host_of(url)):
        return None
    kind = "foreign_host" if scheme in ("http", "https") else "other_scheme"
    return inspection.note("file_host", kind, where, action="withheld")


def is_markdown(media_type: str, name: str) -> bool:
    return essence_of(media_type).endswith("markdown") or name.lower().endswith((".md", ".markdown", ".mdx"))


def essence_of(media_type: str) -> str:
    """Return a media type in lower case, without its parameters."""
    return media_type.partition(";")[0].strip().lower()[:128]


def _is_public(host: str) -> bool:
    try:
        return is_public(address_from(host))
    except ValueError:
        domain = _DOMAIN.fullmatch(host)
        return domain is not None and domain["top"] not in _PRIVATE_DOMAINS
