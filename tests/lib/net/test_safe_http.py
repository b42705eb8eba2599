"""Address rules are tried as a pure function, and on servers of the tests' own."""

import gzip
import socket
import ssl
from ipaddress import IPv6Address, ip_address

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from services.lib.net.safe_http import AddressRules, client, fetch
from services.lib.net.safe_http.addresses import is_public
from services.lib.tools import Failed, Invalid, Refused

LOOPBACK = AddressRules(("127.0.0.1",))


def test_only_public_addresses_pass_by_default():
    private = (
        "127.0.0.2 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 :: ::1 fe80::1 fd00::1"
    )
    for text in [*private.split(), "::127.0.0.1", "fec0::1", "2002:7f00:1::"]:
        assert "refused" in AddressRules().refusal("a.example", 80, ip_address(text)), text
    for text in ("93.184.216.34", "2606:2800:220:1::1"):
        assert not AddressRules().refusal("a.example", 80, ip_address(text))
        assert AddressRules().refusal("a.example", 80, ip_address(text), own={ip_address(text)})


@given(st.ip_addresses(v=4), st.sampled_from(["::ffff:", "64:ff9b::"]))
def test_an_address_is_judged_the_same_in_any_wrapping(address, prefix):
    assert is_public(IPv6Address(f"{prefix}{address}")) == is_public(address)


def test_the_owner_lists_names_networks_and_ports_but_never_hawser():
    rules = AddressRules(("Wiki.lan", "10.0.0.0/8", "192.168.1.5:3000", "127.0.0.1"), closed_ports=(7821,))
    assert not rules.refusal("wiki.lan", 80, ip_address("192.168.1.9"))
    assert not rules.refusal("a", 7821, ip_address("10.9.9.9"))
    assert not rules.refusal("a", 3000, ip_address("192.168.1.5"))
    assert rules.refusal("a", 3001, ip_address("192.168.1.5"))
    assert "Hawser itself" in rules.refusal("a", 7821, ip_address("::ffff:127.0.0.1"))
    assert "Hawser itself" in AddressRules(closed_urls=("https://b.example",)).refusal("b.example", 443, None)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
async def test_no_spelling_of_loopback_is_connected_to(site, host):
    with pytest.raises((Refused, Invalid)):
        await fetch(f"http://{host}:{site.server_port}/", AddressRules())
    assert not site.seen


async def test_each_redirect_is_judged_and_gets_no_key(site, new_site):
    other = new_site()
    site.pages = {"/": (302, {"Location": other.url}, ""), "/file": (302, {"Location": "file:///a"}, "")}
    site.pages["/loop"], other.pages["/"] = (302, {"Location": "/loop"}, ""), (200, {}, "there")
    with pytest.raises(Refused):
        await fetch(site.url, AddressRules((site.host,)))
    assert not other.seen
    assert (await fetch(site.url, LOOPBACK, headers={"X-Key": "k"})).body == b"there"
    assert (site.seen[-1].headers["X-Key"], other.seen[0].headers["X-Key"]) == ("k", None)
    with pytest.raises(Invalid, match="redirects to"):
        await fetch(f"{site.url}/file", LOOPBACK)
    with pytest.raises(Failed, match="more than 10"):
        await fetch(f"{site.url}/loop", LOOPBACK)


async def test_a_login_in_the_address_goes_to_that_host_alone(site, new_site):
    other = new_site()
    site.pages["/"], other.pages["/"] = (302, {"Location": other.url}, ""), (200, {}, "")
    await fetch(f"http://me:p%40ss@{site.host}/", LOOPBACK)
    assert (site.seen[0].headers["Authorization"], other.seen[0].headers["Authorization"]) == (
        "Basic bWU6cEBzcw==",
        None,
    )


async def test_a_name_is_resolved_once_and_its_certificate_checked(new_site, monkeypatch):
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("a.test").configure_cert(serving)
    authority.configure_trust(trusting)
    site, asked, resolve = new_site(serving), [], socket.getaddrinfo
    site.pages["/"] = (200, {}, "safe")
    monkeypatch.setattr(client, "_tls", lambda: trusting)
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: asked.append(host) or resolve("127.0.0.1", *a, **k)
    )
    assert (await fetch(f"https://a.test:{site.server_port}/", LOOPBACK)).body == b"safe"
    assert asked.count("a.test") == 1 and site.seen[0].headers["Host"] == f"a.test:{site.server_port}"
    with pytest.raises(Failed, match=r"(?i)certificate"):
        await fetch(f"https://b.test:{site.server_port}/", LOOPBACK)


async def test_limits_of_size_and_time(site):
    site.pages["/"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(20 << 20)))
    with pytest.raises(Failed, match="over 5120 KiB"):
        await fetch(site.url, LOOPBACK)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Failed, match="within"):
        await fetch(f"http://127.0.0.1:{silent.getsockname()[1]}/", LOOPBACK, timeout_sec=0.2)


async def test_proxy_variables_are_honoured_and_lift_no_rule(site, new_site, monkeypatch):
    proxy = new_site()
    proxy.pages[f"{site.url}/"], site.pages["/"] = (200, {}, "proxied"), (200, {}, "direct")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert (await fetch(f"{site.url}/", LOOPBACK)).body == b"proxied"
    with pytest.raises(Refused):
        await fetch(site.url, AddressRules())
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert (await fetch(site.url, LOOPBACK)).body == b"direct"
