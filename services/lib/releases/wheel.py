"""Packs the running Hawser as a wheel, whether it came from a checkout or from a wheel."""

import base64
import email.parser
import hashlib
import io
import re
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import bus_schema
import services
from services.lib.tools import Invalid

NAME = "hawser-bridge"
_LEFT_OUT = re.compile(r"(^|/)(\.|__pycache__/)|(~|\.pyc|\.orig|\.rej|\.log|\.pem|\.key)$")


class WheelFacts(NamedTuple):
    version: str
    requires: list[str]
    python: str  # the oldest that it runs on, such as 3.15


def own_wheel() -> bytes:
    """The same code always gives the same bytes."""
    installed = metadata.distribution(NAME)
    files = {}
    for folder in (Path(package.__path__[0]) for package in (bus_schema, services)):
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder.parent).as_posix()
            if path.is_file() and not _LEFT_OUT.search(name):
                files[name] = path.read_bytes()
    info = f"hawser_bridge-{installed.version}.dist-info"
    files[f"{info}/METADATA"] = (installed.read_text("METADATA") or "").encode()
    files[f"{info}/entry_points.txt"] = (installed.read_text("entry_points.txt") or "").encode()
    if licence := installed.read_text("licenses/LICENSE"):
        files[f"{info}/licenses/LICENSE"] = licence.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: hawser\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    return pack(files, info)


def pack(files: dict[str, bytes], info: str) -> bytes:
    lines = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in files.items()]
    record = "".join([*lines, f"{info}/RECORD,,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in (files | {f"{info}/RECORD": record}).items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def read_wheel(wheel: bytes) -> WheelFacts:
    try:
        with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
            (name,) = [each for each in archive.namelist() if re.fullmatch(r"hawser_bridge-[^/]+/METADATA", each)]
            facts = email.parser.BytesParser().parsebytes(archive.read(name))
    except zipfile.BadZipFile, ValueError:
        raise Invalid(f"That is not a wheel of {NAME}. Build one with `uv build --wheel`.") from None
    oldest = re.search(r">= *(\d+\.\d+)", facts.get("Requires-Python", ""))
    return WheelFacts(str(facts["Version"]), facts.get_all("Requires-Dist", []), oldest[1] if oldest else "3.15")


def own_pins() -> str:
    """Returns the versions that the running Hawser's dependencies have, as constraints."""
    versions = {}
    wanted = list(metadata.requires(NAME) or ())
    for requirement in wanted:
        name, extras = re.findall(r"^([\w.-]+) *(?:\[(.*?)\])?", requirement)[0]
        try:
            found = metadata.distribution(name)
        except metadata.PackageNotFoundError:  # It is for another system.
            continue
        versions[re.sub("[_.]", "-", name.lower())] = found.version
        for each in found.requires or ():
            extra = re.search(r"""extra *== *['"](.*?)['"]""", each)
            if each not in wanted and (not extra or extra[1] in extras.replace(" ", "").split(",")):
                wanted.append(each)
    return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
