"""What the projects in the roots need from outside them, as their own files say.

An agent may have written those files, so whoever acts on a need checks it first.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from services.machine.sandbox.downloads import Download, crates_in, go_modules_in, read_untrusted
from services.machine.sandbox.name_scan import stamp
from services.machine.sandbox.package_managers import unusual_stores
from services.machine.sandbox.toolchains import way_to_python

JAVA_BUILDS = ("pom.xml", "build.gradle", "build.gradle.kts")
MARKS = ("pyvenv.cfg", "pnpm-lock.yaml", "go.sum", "go.work.sum", "Cargo.lock", *JAVA_BUILDS)
"""These files mark a project that needs something."""
_MARKS = tuple(os.sep + name for name in MARKS)
_PNPM_STATE = "node_modules/.modules.yaml"


@dataclass(frozen=True)
class Needs:
    pythons: frozenset[tuple[str, str]] = frozenset()  # the name by which each is called, and its real path
    pnpm_stores: frozenset[str] = frozenset()
    java: bool = False
    downloads: frozenset[Download] = frozenset()

    @classmethod
    def joined(cls, all_needs: Sequence[Needs]) -> Needs:
        if len(all_needs) == 1:
            return all_needs[0]
        return cls(
            frozenset({*each.pythons for each in all_needs}),
            frozenset({*each.pnpm_stores for each in all_needs}),
            any(each.java for each in all_needs),
            frozenset({*each.downloads for each in all_needs}),
        )


def is_mark(path: str, is_folder: bool) -> bool:
    return not is_folder and path.endswith(_MARKS)


def stamps_behind(mark: str) -> object:
    """Returns the stamps of all that `read_needs` goes by."""
    folder, name = os.path.split(mark)
    if name == "pyvenv.cfg":
        return stamp(mark), stamp(f"{folder}/bin/python")
    if name == "pnpm-lock.yaml":
        return stamp(f"{folder}/{_PNPM_STATE}")
    return None if name in JAVA_BUILDS else stamp(mark)


def read_needs(mark: str) -> Needs:
    folder, name = os.path.split(mark)
    if name == "pyvenv.cfg":
        # An environment of copies has no link, and finds its library by `home` alone.
        homes = re.findall(r"(?m)^home *= *(/.*?)\s*$", read_untrusted(mark))[:1]
        programs = [f"{folder}/bin/python", *(f"{home}/python3" for home in homes)]
        return Needs(pythons=frozenset(filter(None, (way_to_python(each, folder) for each in programs))))
    if name == "pnpm-lock.yaml":
        stores = recorded_stores(read_untrusted(f"{folder}/{_PNPM_STATE}"))
        return Needs(pnpm_stores=unusual_stores(stores), downloads=frozenset([("pnpm-check", mark)]))
    if name in JAVA_BUILDS:
        return Needs(java=True)
    named = crates_in if name == "Cargo.lock" else go_modules_in
    return Needs(downloads=frozenset(named(read_untrusted(mark))))


def recorded_stores(modules_state: str) -> list[str]:
    """pnpm wrote this file as YAML at first, and later as JSON."""
    return re.findall(r"""(?m)^ *"?storeDir"?: *["']?(/.*?/v[0-9]{1,3})["']?,?\s*$""", modules_state)[:1]
