"""A FastMCP server with a tool, a resource, a template, a prompt and each notification: python library.py PORT"""

import sys

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.resources import TextResource
from pydantic import BaseModel

server = FastMCP("library", instructions="Find a book before you borrow it.")
BOOKS = {"dune": 1965, "emma": 1815}


class Book(BaseModel):
    title: str
    year: int


@server.tool(annotations={"readOnlyHint": True})
def find(title: str) -> Book:
    """Find a book by its title."""
    if title not in BOOKS:
        raise ToolError("There is no such book.")
    return Book(title=title, year=BOOKS[title])


@server.tool
async def count(context: Context) -> int:
    """Count the books."""
    for number, title in enumerate(BOOKS, 1):
        await context.report_progress(number, len(BOOKS))
        await context.info(f"counted {title}")
    return len(BOOKS)


@server.tool
async def post_notice(name: str) -> str:
    """Add a notice, which also changes the opening hours."""
    server.add_resource(TextResource(uri=f"library://notices/{name}", name=name, text="Closed on Monday."))
    await server.notify_resources_changed()
    await server.notify_resource_updated("library://hours")
    return "posted"


@server.resource("library://hours")
def hours() -> str:
    return "From nine to five."


@server.resource("library://books/{title}")
def book(title: str) -> str:
    return f"{title} appeared in {BOOKS[title]}."


@server.prompt
def review(title: str) -> str:
    """Ask for a review."""
    return f"Review {title}."


@server.completion
def titles(ref, argument, context):
    return [title for title in BOOKS if title.startswith(argument.value)]


server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False, log_level="warning")
