"""The headers that Hawser's MCP clients send, as the SDK's server reads them."""

from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.inbound import NAME_BEARING_METHODS, decode_header_value

from services.lib.net.mcp_http import routing_headers, stateless_meta

META = stateless_meta({"name": "test", "version": "1"}, {})


@given(st.sampled_from(sorted(NAME_BEARING_METHODS)), st.text() | st.sampled_from(["=?base64?YQ==?=", " a", "é"]))
def test_any_name_survives_its_header(method, name):
    params = {"name": "other", "uri": "other", NAME_BEARING_METHODS[method]: name, "_meta": META}
    sent = routing_headers({"method": method, "params": params})["mcp-name"]
    assert sent.isascii() and sent.isprintable() and sent == sent.strip()
    assert decode_header_value(sent) == name


def test_a_malformed_message_gets_only_the_headers_that_it_has_text_for():
    assert routing_headers({"method": "tools/call", "params": ["a"]}) == {}
    assert routing_headers({"method": [], "params": {"_meta": META}}).keys() == {"mcp-protocol-version"}
