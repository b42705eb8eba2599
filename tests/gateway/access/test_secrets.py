"""A key is stored only as a hash: also not in passing, in Redis's log."""

import re

from tests.support.public_address import hello, stored_bytes


def test_no_new_key_is_written_anywhere(bridge, http):
    maker, invited = bridge.key(allow="keys,read"), bridge.json("connect", "chatgpt")
    (child,) = re.findall(r"hwk_\w+", bridge.call("create_key", maker["key"], label="child", allow=["read"]))
    assert hello(http, child).status_code == 200
    stored = stored_bytes(bridge)
    assert maker["id"].encode() in stored
    for secret in (maker["key"], maker["bundle"], invited["key"], invited["pairing_code"], child):
        assert secret.encode() not in stored
