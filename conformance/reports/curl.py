"""A curl command repeats a step's request by hand. It is made from the redacted text, so it holds no secret."""

import re
import shlex

from conformance.results import ReportStep

_ADDED_BY_CURL = {("user-agent", "a2a-conformance"), ("accept-encoding", "identity")}
_INCOMPLETE = re.compile(r"\ufffd|more characters\)$|\(sent in chunks\)$")


def curl_command(step: ReportStep) -> str:
    """Return the command for a POSIX shell, or an empty string if curl cannot send the request as it is shown."""
    if not step.origin or _INCOMPLETE.search(step.request):
        return ""
    head, _, body = step.request.partition("\n\n")
    first_line, *lines = head.split("\n")
    method, _, path = first_line.partition(" ")
    if not path.startswith("/") or "\n" in body:
        return ""
    words = ["curl", "-i"]
    words += ["--path-as-is"] * bool(re.search(r"/\.", path.replace("/.well-known/", "/")))
    words += ["--globoff"] * bool(re.search(r"[][{}]", step.origin + path))
    words += [] if method == ("POST" if body else "GET") else ["-X", method]
    words.append(step.origin + path)
    implied = {*_ADDED_BY_CURL, ("host", step.origin.partition("://")[2])}
    for name, _, value in (line.partition(":") for line in lines):
        if name != "content-length" and (name, value.strip()) not in implied:
            words += ["-H", f"{name}:{value}" if value.strip() else f"{name};"]  # "name:" would remove the header.
    return shlex.join(words + (["--data-raw", body] if body else []))
