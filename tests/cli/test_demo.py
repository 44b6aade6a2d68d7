import re
import subprocess
import sys
from pathlib import Path


def test_the_demo_tells_its_story_on_one_screen_and_its_suggestions_work():
    with subprocess.Popen(
        [sys.executable, "-m", "a2a_gateway", "demo", "--keep"], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            lines = []
            while "Ctrl-C" not in (line := demo.stdout.readline()):
                assert line, "".join(lines)
                lines.append(line)
            story, suggestions = "".join(lines).split("In another terminal, try:")
            tried = subprocess.run(["bash", "-ec", suggestions], capture_output=True, text=True, timeout=120)
        finally:
            demo.terminate()
        assert demo.wait(30) == 0

    verdicts = re.findall(r"^  (\w+) ", story, re.MULTILINE)
    assert verdicts[:7] == ["admitted", "refused", "refused", "refused", "allowed", "allowed", "allowed"]
    assert verdicts[7:10] == ["allowed", "cut", "cut"]
    assert "by buyer for planner for sales-bot" in story
    assert verdicts[10:13] == ["cleaned", "held", "allowed"]
    assert verdicts[13:] == ["allowed", "killed", "allowed", "refused", "deny", "deny", "allow", "allow"]
    assert 'resumes from "The widget is priced."' in story
    assert 'Tool::"web.fetch", tag_characters removed' in story
    assert len(story.splitlines()) <= 30
    assert tried.returncode == 0, tried.stderr
    assert "A gadget costs 30 EUR." in tried.stdout
    assert not Path(re.search(r"HOME=(\S+)", suggestions)[1]).exists()
