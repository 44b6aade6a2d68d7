"""What every framework's scripted model says, and the tool that it can call."""

import re

# The turns on which the model fails, and on which it first calls the tool.
FAIL, LOOK_UP = "Fail", "Look it up"
ARGUMENTS = {"item": "widget"}


def price_of(item: str) -> str:
    """Look up an item's price."""
    return {"widget": "41 €"}[item]


def needs_tool(turns, results):
    return turns[-1] == LOOK_UP and not results


def chunks(turns, results=()):
    """The answer, word by word. It repeats the user's turns and the tool's result, to show what the model was given."""
    [price] = results or ["42 €"]
    words = re.findall(r"\S+\s*", f"You asked “{'”, then “'.join(turns)}”. A widget costs {price}.")
    yield from words[:2]
    if turns[-1] == FAIL:
        raise RuntimeError("the model failed in the middle of its answer")
    yield from words[2:]


def answer(turns, results=()):
    return "".join(chunks(turns, results))
