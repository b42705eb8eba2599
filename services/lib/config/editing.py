"""Saving settings into the config file, with its comments, order and quoting kept."""

import codecs
import io
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.tokens import CommentToken
from ruamel.yaml.util import load_yaml_guess_indent

from services.lib.config.home import config_path, home_dir, write_private
from services.lib.config.layers import ConfigError, join_pairs, parse
from services.lib.config.settings import Settings


def edit_config(change: Callable[[Any], object], check: Callable[[Settings], object] = lambda _: None) -> Settings:
    """Lets `change` alter the file's top-level mapping, and saves it only if the result is valid and passes `check`."""
    path = config_path().resolve()
    with FileLock(home_dir() / "run" / "config.lock"):
        before = path.read_bytes() if path.exists() else b""
        parse(before, path, {})
        encoding = "utf-16" if before.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        try:
            after = rewrite(before.decode(encoding), change).encode()
        except YAMLError as error:
            raise ConfigError(f"{path} can't be rewritten safely ({error}). Edit it by hand.") from None
        settings = parse(after, path, os.environ)
        parse(after, path, {})  # A variable must not hide a bad value.
        check(settings)
        write_private(path, after)
    return settings


def set_values(values: Mapping[str, Any], check: Callable[[Settings], object] = lambda _: None) -> Settings:
    """Saves settings by dotted name, such as `shell.mode`. None takes one back to its default."""

    def change(document: Any) -> None:
        for name, value in values.items():
            _put(document, name.split("."), value)

    return edit_config(change, check)


def rewrite(text: str, change: Callable[[Any], object]) -> str:
    plain = text.replace("\r\n", "\n")
    if plain.lstrip().startswith("{"):
        document = YAML(typ="safe", pure=True).load(plain.replace("\t", " "))
        change(document)
        return join_pairs(json.dumps(document, indent=2, ensure_ascii=False)) + "\n"
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    document = yaml.load(plain)
    kept = ""
    if document is None:  # The file has only comments, and no node that they could be attached to.
        document = CommentedMap()
        kept = plain.rstrip("\n") + "\n" if plain.strip() else ""
    _, indent, offset = load_yaml_guess_indent(plain)
    offset = 2 if offset is None else offset
    yaml.indent(mapping=_mapping_indent(document), sequence=max(indent or 0, offset + 2), offset=offset)
    change(document)
    output = io.StringIO()
    yaml.dump(document, output)
    return (kept + output.getvalue()).replace("\n", "\r\n" if "\r\n" in text else "\n")


def _mapping_indent(document: Any) -> int:
    blocks = (each for each in document.values() if isinstance(each, CommentedMap) and not each.fa.flow_style())
    return int(next((each.lc.col for each in blocks), 0) or 2)


def _put(mapping: Any, key_path: list[str], value: Any) -> None:
    # The file may spell a name in another case, or with hyphens.
    name = next((each for each in mapping if str(each).lower().replace("-", "_") == key_path[0]), key_path[0])
    if len(key_path) > 1:
        if not isinstance(mapping.get(name), dict):
            mapping[name] = CommentedMap()
        _put(mapping[name], key_path[1:], value)
    elif value is None and name not in mapping:
        return
    elif isinstance(value, list | tuple) and isinstance(mapping.get(name), CommentedSeq):
        _refill(mapping[name], list(value))
    else:
        # A null stands for the default, and keeps the comments that hang on its line.
        mapping[name] = list(value) if isinstance(value, tuple) else value


def _refill(items: Any, wanted: list[Any]) -> None:
    """Items that stay keep their comments, and what follows the list stays below it."""
    comments = {str(item): items.ca.items.get(index) for index, item in enumerate(items)}
    last = items.ca.items.get(len(items) - 1)
    below = ""
    if last and last[0]:
        own, _, below = last[0].value.partition("\n")
        last[0].value = own + "\n"
    kept = {str(item): item for item in items}
    items.ca.items.clear()
    list.__init__(items, [kept.get(str(item), item) for item in wanted])
    for index, item in enumerate(wanted):
        if comment := comments.pop(str(item), None):
            items.ca.items[index] = comment
    if below:
        _comment_below(items, below)


def _comment_below(items: Any, below: str) -> None:
    if not items:
        items.fa.set_flow_style()
        items.ca.comment = [CommentToken("\n" + below, CommentMark(0)), None]
        return
    slot = items.ca.items.setdefault(len(items) - 1, [None] * 4)
    slot[0] = slot[0] or CommentToken("\n", CommentMark(0))
    slot[0].value += below
