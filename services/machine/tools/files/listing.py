"""Lists a folder, and describes one entry."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from services.lib.runtime.text import moment
from services.lib.tools.paging import fill_page
from services.machine.fs import ignores
from services.machine.fs.access import leads_to_allowed, locate, locate_to_browse, missing, named_path, open_checked
from services.machine.fs.errors import kind_of, size_text
from services.machine.fs.path_rules import PathRules
from services.machine.fs.paths import entry_path, on_one_line
from services.machine.fs.platforms import Folder
from services.machine.fs.reading import MAX_WHOLE, image_type
from services.machine.fs.text import Encoding, has_invalid_bytes, text_of


def list_folder(path_rules: PathRules, typed: str, depth: int, offset: int) -> str:
    real = locate_to_browse(path_rules, typed)
    if not os.path.isdir(real):
        return _line(path_rules, real, os.lstat(real))
    rules = ignores.rules_from(path_rules.root_of(real) or real, real) if depth > 1 else ()
    page, more = fill_page(islice(_walk(path_rules, real, depth, rules), offset, None))
    if more:
        page.append(f"[More: call again with offset {offset + len(page)}.]")
    return "\n".join(page) or ("[Nothing more.]" if offset else "[Nothing to list in this folder.]")


def _walk(path_rules: PathRules, real: str, depth: int, rules: ignores.Rules) -> Iterator[str]:
    with Folder(real) as folder:
        for name in folder.names():
            path = os.path.join(real, name)
            found = folder.stat(name)
            if not found:
                continue
            is_folder = stat.S_ISDIR(found.st_mode)
            if path_rules.refusal(path, folder=is_folder, masked=True) and not (
                is_folder and leads_to_allowed(path_rules, path)
            ):
                continue
            yield _line(path_rules, path, found)
            if is_folder and depth > 1 and name != ".git" and not ignores.matches(rules, path, True):
                with suppress(OSError):  # It is listed, and says what is wrong when it is asked for itself.
                    yield from _walk(path_rules, path, depth - 1, ignores.rules_in(path, rules))


def _line(path_rules: PathRules, path: str, found: os.stat_result) -> str:
    shown = on_one_line(path_rules.show(path))
    kind = kind_of(found.st_mode)
    if kind == "link":
        return f"{shown} -> {on_one_line(os.readlink(path))}"
    detail = size_text(found.st_size) if kind == "file" else kind
    if kind == "file" and path_rules.secrets.is_suspect(os.path.basename(path)) and path_rules.mask_at(path):
        detail = "masked"
    return f"{shown}/" if kind == "folder" else f"{shown} ({detail})"


def describe_entry(path_rules: PathRules, typed: str) -> str:
    real = locate(path_rules, typed, masked=True)
    shown = path_rules.show(real)
    facts = [f"path: {on_one_line(shown if os.path.isabs(shown) else real)}"]
    link = entry_path(named_path(path_rules, typed))
    if os.path.islink(link) and not path_rules.refusal(link, masked=True):
        facts.insert(0, f"link to: {on_one_line(os.readlink(link))}")
        if not os.path.exists(real):
            return f"{facts[0]}\ntype: broken link"
    if not os.path.lexists(real):
        raise missing(path_rules, real, typed)
    found = os.lstat(real)
    mask = path_rules.mask_at(real, named_path(path_rules, typed), found)
    facts += [f"type: {kind_of(found.st_mode)}", f"mode: {stat.S_IMODE(found.st_mode):04o}"]
    writable = os.access(real, os.W_OK) and not mask and not path_rules.refusal(real, True, True)
    facts += [f"modified: {moment(found.st_mtime)}", f"writable: {'yes' if writable else 'no'}"]
    if mask:
        facts += [f"size: {len(mask.data)} bytes", "content: a secret, of which you see a masked copy"]
    elif stat.S_ISREG(found.st_mode):
        facts.append(f"size: {found.st_size} bytes")
        if not os.access(real, os.R_OK):
            facts.append("readable: no")
        elif found.st_size <= MAX_WHOLE:
            with open_checked(path_rules, typed)[0] as file:
                data = file.read(found.st_size)
            facts += [f"sha256: {hashlib.sha256(data).hexdigest()}", f"content: {_content(data)}"]
    return "\n".join(facts)


def _content(data: bytes) -> str:
    if media_type := image_type(data):
        return media_type
    text = text_of(data)
    if text is None:
        return "binary"
    encoding = Encoding.of(data)
    pairs, feeds = text.count("\r\n"), text.count("\n")
    endings = "CRLF" if pairs == feeds else "mixed"
    name = f"{encoding.codec} with BOM" if encoding.mark else encoding.codec
    name = "not UTF-8" if has_invalid_bytes(text) else name
    lines = feeds + 1 if text and not text.endswith("\n") else feeds
    return f"text, {name}, {lines} lines, {endings if pairs else 'LF'} line ends"
