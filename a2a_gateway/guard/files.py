"""Files: their names, types and places."""

import re

from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.guard.links import is_allowed

_RUNS_SCRIPT = re.compile(
    r"text/html|.*(svg\+xml|xhtml\+xml|javascript|ecmascript)|application/(x-sh|x-msdownload|hta)"
)
_LEAVES_ITS_FOLDER = re.compile(r"^([/\\~]|[A-Za-z]:)|(^|[/\\])\.\.([/\\]|$)|[\x00-\x1f]")


def checked_name(inspection: Inspection, name: str, where: str) -> str:
    if _LEAVES_ITS_FOLDER.search(name) and not re.match(r"~[^/\\]+$", name):
        if inspection.note("file_name", "escaping_path", where):
            return re.split(r"[/\\:\x00-\x1f]", name)[-1].strip(".~") or "file"
    elif "/" in name or "\\" in name:
        inspection.note("file_name", "path", where, "flag" if inspection.checks.file_name == "redact" else None)
    return name


def is_type_refused(inspection: Inspection, media_type: str, where: str) -> bool:
    """A source that declares no types is held only to those that run script."""
    essence = essence_of(media_type)
    declared = [essence_of(each) for each in inspection.media_types]
    if not essence or essence in declared:
        return False
    if _RUNS_SCRIPT.fullmatch(essence):
        return inspection.note("media_type", "active_type", where)
    family = essence.partition("/")[0]
    if declared and not {"*/*", f"{family}/*", family}.intersection(declared):  # Many cards say just "text".
        return inspection.note("media_type", "undeclared_type", where)
    return False


def is_place_refused(inspection: Inspection, url: str, where: str) -> bool:
    if is_allowed(url, inspection.hosts):
        return False
    return inspection.note("file_host", "foreign_host" if re.match("(?i)https?://", url) else "other_scheme", where)


def essence_of(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()[:128]
