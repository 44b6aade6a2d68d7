"""What an admin sees of prompts and instructions in the manual, the console and doctor."""

import re

from tests.edge.console.test_pages import do, sign_in
from tests.harness.prompts import prompt, prompt_names
from tests.test_manual import block, run


def test_the_manuals_example_works(stopped, tmp_path):
    (folder := tmp_path / "reviews").mkdir()
    (folder / "server.py").write_text(block("docs/mcp-prompts.md", "python"))
    stopped.add_client("--group", "sales")
    printed = run(["bash", "-ec", block("docs/mcp-prompts.md", "sh")], folder, A2A_GATEWAY_HOME=str(stopped.home))
    assert block("docs/mcp-prompts.md", "text").strip("…\n") in printed


def test_the_console_and_doctor_show_what_waits_and_the_console_approves_unless_a_file_decides(
    gateway, alice, browser, server
):
    name = server.register(gateway)
    server.prompts, server.instructions = [prompt(description="<b>Other</b>")], "Be brief."
    sign_in(browser)
    page = browser.get(f"/console/tools/{name}").text
    assert all(each in page for each in ("prompt:greet is changed", "&lt;b&gt;Other", "server:instructions is new"))
    assert f"tool diff {name}" in gateway.cli("doctor").out
    do(browser, "tools/approve", server=name, name="prompt:greet", digest=re.search(r'"digest" value="(.*?)"', page)[1])
    assert (prompt_names(alice, name), gateway.cli("tool", "export", name).code) == (["greet"], 0)
    page = browser.get(f"/console/tools/{name}").text
    assert ('name="digest"' in page, f"tool approve {name}.server:instructions --digest" in page) == (False, True)
    assert gateway.cli("tool", "remove", name).code == 0
