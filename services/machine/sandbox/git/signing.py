"""Signs commits for confined commands, with the owner's key, which stays outside. It signs nothing else."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from services.machine.sandbox.environment import search_path
from services.machine.sandbox.git.program import Git, is_true
from services.machine.sandbox.git.settings import real_path_unless_planted
from services.machine.sandbox.toolchains import is_within_any

MAX_COMMIT_BYTES = 1 << 20
SIGN_SEC = 60  # The owner may have to touch a key or type a passphrase.
CHOICES = ("commit.gpgsign", "gpg.format", "user.signingkey", "user.email", "committer.email")
PROGRAMS = {"openpgp": "gpg", "x509": "gpgsm", "ssh": "ssh-keygen"}
_COMMIT = re.compile(
    rb"tree [0-9a-f]{40,64}\n(?:parent [0-9a-f]{40,64}\n)*author [^\n\0]+\n"
    rb"committer [^\n\0]+> \d+ [+-]\d{4}\n"
)


class NotSigned(Exception):
    """Its message tells the agent why."""


def signing_settings(git: Git, git_dir: str, is_owners: bool) -> dict[str, str]:
    """A repository of the owner's may choose the key, but only the owner's own files may name a program."""
    settings = {}
    for scope, (name, value) in git.labelled("--show-scope", git_dir=git_dir):
        is_choice = is_owners and scope == "local" and name in CHOICES
        if is_choice or scope not in ("local", "worktree"):
            settings["gpg.openpgp.program" if name == "gpg.program" else name] = value
    return settings


def sign(commit: bytes, settings: dict[str, str], agents: tuple[str, ...]) -> tuple[bytes, bytes]:
    """Returns the signature, and the status line that git expects of gpg. `agents` are the folders that they write."""
    if len(commit) > MAX_COMMIT_BYTES or not _COMMIT.match(commit):
        raise NotSigned("only commits are signed")
    if not is_true(settings.get("commit.gpgsign", "")):
        raise NotSigned("the owner does not sign commits here")
    email = settings.get("committer.email") or settings.get("user.email", "")
    kind = settings.get("gpg.format", "openpgp")
    named = os.path.expanduser(settings.get(f"gpg.{kind}.program") or PROGRAMS.get(kind, kind))
    path = search_path(agents)
    program = shutil.which(named, path=path) if kind in PROGRAMS else None
    real = real_path_unless_planted(os.path.abspath(program), agents) if program else ""
    if not program or not real or is_within_any(real, agents):
        raise NotSigned(f"the owner's signing program, {named}, was not found outside the roots")
    key = settings.get("user.signingkey", "")
    with tempfile.TemporaryDirectory(prefix="hawser-sign-") as folder:
        if kind != "ssh":
            done = _run([program, "--status-fd=2", "-bsau", key or f"<{email}>"], commit, folder, path)
            return done.stdout, b"\n" + b"".join(re.findall(rb"(?m)^\[GNUPG:\] SIG_CREATED .*\n", done.stderr))
        if not key:
            raise NotSigned("the owner has set no user.signingKey")
        if key.startswith(("key::", "ssh-")):
            Path(folder, "key.pub").write_text(key.removeprefix("key::"))
            key = f"{folder}/key.pub"
        Path(folder, "commit").write_bytes(commit)
        argv = [program, "-Y", "sign", "-n", "git", "-f", os.path.expanduser(key), f"{folder}/commit"]
        _run(argv, b"", folder, path)
        return Path(folder, "commit.sig").read_bytes(), b""


def _run(argv: list[str], input: bytes, folder: str, path: str) -> subprocess.CompletedProcess[bytes]:
    """The program may be a script, which would find an agent's programs on the daemon's own PATH."""
    environment = os.environ | {"PATH": path or os.defpath}
    try:
        done = subprocess.run(
            argv,
            input=input,
            cwd=folder,
            env=environment,
            capture_output=True,
            timeout=SIGN_SEC,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise NotSigned(f"the owner's key was not unlocked within {SIGN_SEC} s") from None
    if done.returncode:
        raise NotSigned(f"{os.path.basename(argv[0])} failed, so the owner's key may be locked or missing")
    return done
