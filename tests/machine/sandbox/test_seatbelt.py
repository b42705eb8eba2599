"""The Seatbelt profile as text, since only macOS can run it."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from services.machine.fs import guarded
from services.machine.fs.path_rules import PathRules
from services.machine.sandbox import seatbelt
from services.machine.sandbox.layout import Layout, SandboxSpec


@given(st.sampled_from(guarded.SENSITIVE_FILES), st.text("a.E_", max_size=3), st.text("a.", max_size=1))
def test_seatbelts_patterns_match_as_the_globs_do(glob, filling, tail):
    name = glob.replace("*", filling).upper() + tail
    assert bool(re.fullmatch(seatbelt._pattern(glob), name)) == fnmatchcase(name.lower(), glob)


def test_a_path_stays_text_in_seatbelts_profile():
    root = '/work/a")(allow default)("'
    spec = SandboxSpec(PathRules((root,), True, True), False, Path("/own"))
    bare = re.sub(r'"(\\.|[^"\\])*"', "", seatbelt.profile(Layout(spec, [root], [], [], {}, {})))
    assert "allow default" not in bare and bare.count("(") == bare.count(")")
