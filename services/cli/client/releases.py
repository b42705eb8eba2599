"""The owner's side of updates. Each function returns what to tell them."""

import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from services.lib.config.home import home_dir, write_private
from services.lib.releases import signed
from services.lib.releases.installed import VERSION_FORM, is_newer
from services.lib.releases.store import OLD_PYTHON_NOTICE, pin_key, pinned_key, release_path
from services.lib.releases.wheel import own_pins, own_wheel, read_wheel
from services.lib.runtime.progress import waiting
from services.lib.tools import Failed, Invalid, Refused


def keygen(file: Path) -> str:
    if file.exists():
        raise Refused(f"{file} exists, and machines may depend on the key in it. Name another file.")
    if file.resolve().is_relative_to(home_dir()):
        raise Refused("That is in the bridge's own home. Keep the key where whoever takes the bridge won't get it.")
    private = signed.new_private_key()
    write_private(file, f"{private}\n".encode(), replace=False)
    public = signed.public_key(private)
    message = f"Wrote the private key to {file}. Keep it away from the bridge.\nPublic key: {public}\n"
    if pinned_key():
        return message + f"Bundles still pin the earlier key. To change that: hawser release pin {public}"
    return message + pin(public) + f"\nIf the bridge is another machine, run there: hawser release pin {public}"


def pin(public: str) -> str:
    signed.parse_public_key(public)
    pin_key(public.strip())
    return "Bundles made here from now on pin it. Machines that logged in earlier need a new bundle to get updates."


def publish(file: Path | None, key: Path | None, requirements: Path | None, out: Path | None) -> str:
    if file and file.stat().st_size > signed.MAX_RELEASE:
        raise Invalid(f"{file} is over {signed.MAX_RELEASE >> 20} MiB, the most that a release may be.")
    data = file.read_bytes() if file else own_wheel()
    if key:
        data = _sign(data, key.read_text("utf-8-sig", "replace"), requirements)
    elif out or data.startswith(b"PK"):
        raise Invalid("A wheel must be signed: name the private key with --key. `hawser release keygen` makes one.")
    if out:
        out.write_bytes(data)
        return f"Wrote {out}. On the bridge: hawser release publish {out.name}"
    if not (public := pinned_key()):
        raise Refused("No release key is pinned here. Run `hawser release pin PUBLIC_KEY` first.")
    version = signed.verify(data, public).version
    earlier = ""
    with suppress(FileNotFoundError, Refused):
        earlier = signed.verify(release_path().read_bytes(), public).version
    if earlier and not is_newer(version, earlier):
        raise Refused(f"Release {earlier} is published, and machines never go back. Publish a version above it.")
    write_private(release_path(), data)
    return f"Published {version}. Each machine takes it within an hour, or when its daemon next starts."


def _sign(wheel: bytes, private: str, requirements: Path | None) -> bytes:
    signed.public_key(private)
    version, requires, python = read_wheel(wheel)
    if not VERSION_FORM.fullmatch(version):
        raise Invalid(f"A release's version is numbers and dots, such as 1.2.3, not {version[:40]!r}.")
    pins = requirements.read_text("utf-8-sig", "replace") if requirements else _resolve(requires, python)
    lines = (line.partition("#")[0].strip() for line in pins.replace("\\\n", " ").splitlines())
    for line in filter(None, lines):
        if not re.match(r"[\w.\[\],-]+==.* --hash=sha256:", line):
            raise Invalid(f"{line[:80]!r} is not pinned with a hash. Use `uv export --no-emit-project`.")
    # A 0.1.0 daemon never checks its Python, and reports only what pip says. On an older Python, this line makes pip
    # stop before any download, and name a missing file whose path gives the reason and the next step.
    notice = f"file:///This-release-needs-Python-{python}/{OLD_PYTHON_NOTICE}"
    guard = f"hawser-bridge @ {notice} ; python_version < '{python}' --hash=sha256:{'0' * 64}\n"
    return signed.sign(signed.Release(version, wheel, guard + pins), private)


def _resolve(requires: list[str], python: str) -> str:
    """Pins with hashes for every system. Where the versions that run here will do, those are taken."""
    if not (uv := shutil.which("uv")):
        raise Failed("Pinning the dependencies needs uv. Install it, or name a file with hashes with --requirements.")
    with tempfile.TemporaryDirectory() as folder:
        pins = Path(folder, "pins.txt")
        pins.write_text(own_pins())
        flags = ["--quiet", "--universal", "--generate-hashes", "--no-header", "--no-annotate"]
        command = [uv, "pip", "compile", *flags, "--python-version", python, "--output-file", str(pins), "-"]
        with waiting("Pinning the dependencies"):
            done = subprocess.run(command, input="\n".join(requires), capture_output=True, text=True, cwd=folder)
        if done.returncode:
            raise Failed(f"The dependencies could not be pinned: {done.stderr.strip()[-1500:]}")
        return pins.read_text()
