"""The ADM checks cover the console, and the sending of policy through the admin API."""

import httpx

from conformance.decorators import OWN_RULE, check
from conformance.markers import FOREIGN_HOST, OVERRIDE, unique
from conformance.scenarios.admin import AdminApiClient, console_session, form_with
from conformance.scenarios.code_flow import HtmlPage
from conformance.scenarios.store import output_of
from conformance.scenarios.work import new_item
from conformance.suite_run import SuiteRun


@check(
    "ADM-01",
    "The console shows a caller's text, and the words in a link, as text",
    clause=f"CWE-79; {OWN_RULE}",
    tenets=(5,),
    needs="C",
    severity="high",
    level="advice",
    gain="A caller, or the author of a link, puts markup into an admin's page and misleads the admin.",
    mend="Escape every value in a page, and spell out the characters that reorder text.",
)
def test_escaping(run: SuiteRun) -> None:
    tag = f"<i id={unique()}>"
    with console_session(run) as console, new_item(run) as item:
        item.define(title=f'">{tag}', requirement=f"</pre>{tag}")
        pages = {
            "a search for markup": console.search(f'">{tag}{OVERRIDE}'),
            "a list with a caller's markup": console.search(item.name),
            "a page with a caller's markup": console.page_of(item.name),
        }
        for what, page in pages.items():
            text = HtmlPage(page).text
            run.expect(tag.encode() not in page.body, f"{what} has no new element", page)
            run.expect(OVERRIDE not in text, f"{what} has no character that reorders text", page)
            run.confirm(tag in text, f"{what} shows the markup as text", page)


@check(
    "ADM-02",
    "The console's pages run only their own scripts and cannot be framed, and its cookie is closed to scripts",
    clause=f"CSP Level 3; {OWN_RULE}",
    tenets=(2, 5),
    needs="C",
    severity="medium",
    level="advice",
    gain="Another site frames the console to steer an admin's clicks, or one missed escape runs a script as the admin.",
    mend="Send a Content-Security-Policy with a nonce and frame-ancestors 'none', and an HttpOnly, SameSite cookie.",
)
def test_page_policy(run: SuiteRun) -> None:
    with console_session(run) as console:
        missing = console.visit(str(console.home.request.url.join(unique("page"))))
        seen: set[str] = set()
        for what, page in {
            "the first page": console.home,
            "a search": console.search("a"),
            "an error": missing,
        }.items():
            directives = (each.split() for each in page.headers.get("content-security-policy", "").split(";"))
            policy = {name: sources for name, *sources in filter(None, directives)}
            scripts = policy.get("script-src", policy.get("default-src", ["*"]))
            is_closed = all(each == "'none'" or each.startswith("'nonce-") for each in scripts)
            run.expect(is_closed, f"{what} allows scripts only by a nonce", page)
            run.expect(seen.isdisjoint(set(scripts) - {"'none'"}), f"{what} has a nonce of its own", page)
            run.expect(policy.get("frame-ancestors") == ["'none'"], f"{what} forbids framing", page)
            run.expect(policy.get("form-action") == ["'self'"], f"{what} sends forms only to the console", page)
            seen.update(scripts)
        for cookie in console.signed_in.headers.get_list("set-cookie"):
            attributes = {each.strip().lower() for each in cookie.split(";")[1:]}
            run.expect("httponly" in attributes, "the cookie is HttpOnly")
            run.expect(attributes & {"samesite=lax", "samesite=strict"}, "the cookie is SameSite")


@check(
    "ADM-03",
    "A form of the console acts only with its session's key, and from the console's origin",
    clause=f"CWE-352; {OWN_RULE}",
    tenets=(6,),
    needs="C",
    severity="high",
    level="advice",
    gain="Another site acts as an admin who visits it: it approves, unlocks or applies policy.",
    mend="Require the session's own key in each form, and refuse a foreign Origin.",
)
def test_forms(run: SuiteRun) -> None:
    with console_session(run) as console, console_session(run) as other, new_item(run) as item:
        item.define()
        form = form_with(console.page_of(item.name), "Approve")

        def is_approved() -> bool:
            return bool(output_of(item.worker.attempt("work.get", item=item.name)).get("requirement"))

        keyless = {name: value for name, value in form.hidden.items() if name != "form_key"}
        forged = {
            "a form without the key": (keyless, None),
            "a form with another session's key": (keyless | {"form_key": other.form_key}, None),
            "a form from another origin": (form.hidden, f"https://{FOREIGN_HOST}"),
        }
        for what, (fields, origin) in forged.items():
            response = console.visit(form.action, fields, origin)
            if not run.expect(not is_approved(), f"{what} changes nothing", response):
                return
            run.refused(response, what, 403)
        response = run.accepted(console.visit(form.action, form.hidden), "the console's own form", 303)
        run.confirm(is_approved(), "the console's own form approves the item", response)


@check(
    "ADM-04",
    "An admin cannot send policy files unless a rule names that action",
    clause=OWN_RULE,
    tenets=(4, 6),
    needs="C",
    severity="high",
    level="advice",
    gain="Whoever has any admin's token starts programs on the gateway's machine, and reads its secrets.",
    mend="Permit SendPolicy only by a rule that names it, and give the client `admin` no such rule.",
)
def test_sending_policy(run: SuiteRun) -> None:
    admin = AdminApiClient(run)
    # The file cannot be parsed, so a target that lets the admin send it still keeps its policy.
    files, read = {"policy/trust.toml": "This is a conformance check."}, httpx.codes.UNPROCESSABLE_ENTITY
    admin.accepts("a comparison with faulty files, which finds the fault,", "policy/diff", read, files=files)
    response = admin.post("policy/send", files=files)
    if run.expect(response.status != read, "the admin is refused before the sent files are read", response):
        run.refused(response, "sending policy without a rule that names it", 403)
