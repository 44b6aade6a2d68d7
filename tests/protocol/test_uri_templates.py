import pytest

from a2a_gateway.protocol.uri_templates import filled, variables_of


@pytest.mark.parametrize(
    ("template", "uri"),
    [
        ("db://{a}/{open}", "db://x/y/{open}"),
        ("file:///{+a}{.b}", "file:///x/y.z"),
        ("s://h{/a*,b:9}", "s://h/x/y/z"),
        ("s://h{?open,a,b}{#b}", "s://h?a=x/y&b=z#z"),
        ("s://{a,b}{?open}{;b}", "s://x/y,z;b=z"),
    ],
)
def test_a_template_is_filled_with_the_values_that_are_known(template, uri):
    assert (filled(template, {"a": "x/y", "b": "z"}), "a" in variables_of(template)) == (uri, True)
