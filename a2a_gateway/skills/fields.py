"""Constrained types for the fields of memory entries and of skills' inputs. Models read their descriptions."""

from typing import Annotated, Literal

from msgspec import Meta

_ONE_LINE = r"\A[^\x00-\x20\x7f-\xa0]([^\x00-\x1f\x7f-\x9f]*[^\x00-\x20\x7f-\xa0])?\Z"
ON_ONE_LINE = "One line, with no blank at either end."
NOT_BLANK = "Text that is not blank."

Kind = Literal["observation", "conclusion", "rule"]
Label = Annotated[str, Meta(max_length=128, pattern=_ONE_LINE, description=ON_ONE_LINE)]
Source = Annotated[str, Meta(max_length=1024, pattern=_ONE_LINE, description=ON_ONE_LINE)]
Tag = Annotated[
    str,
    Meta(max_length=40, pattern=r"\A[^\s,\x00-\x1f\x7f-\x9f]+\Z", description="One word, such as code-review."),
]
Tags = Annotated[list[Tag], Meta(max_length=16)]
Evidence = Annotated[
    list[Annotated[str, Meta(max_length=600, pattern=_ONE_LINE)]],
    Meta(max_length=32, description="Ids of entries, or lines of the corpus as PATH#L3-L9."),
]
Confidence = Annotated[float, Meta(gt=0, le=1, description="How sure the rule is.")]
WithUntrusted = Annotated[bool, Meta(description="Also return untrusted content, which taints the caller.")]
NumberToken = Annotated[str, Meta(pattern=r"\A[0-9]{0,16}\Z")]
"""A page token that is a number, or empty for the first page."""
NameToken = Annotated[str, Meta(pattern=r"\A([2-7][0-9a-f]){0,128}\Z")]
"""A page token that is a name in hex, or empty for the first page."""
