"""Whether commands can be confined here, and what to do where they can't."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from services.cli.doctor.finding import Finding
from services.lib.config.settings import Shell
lazy from services.machine.sandbox.platforms import SANDBOX
lazy from services.machine.sandbox.pool import probe

APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
APPARMOR_FIX = """\
AppArmor keeps bubblewrap from making a user namespace. Save this as /etc/apparmor.d/bwrap:
  abi <abi/4.0>,
  include <tunables/global>
  profile bwrap {bwrap} flags=(unconfined) {{
    userns,
  }}
Then run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`, and start the bridge again."""


async def probe_sandbox(shell: Shell) -> Finding:
    if not shell.enabled:
        return Finding("sandbox", "ok", "not needed, since the shell is off")
    if shell.sandbox == "none":
        return Finding("sandbox", "warning", "Commands run unconfined.", "Set shell.sandbox to auto.")
    why = await probe("" if shell.sandbox == "auto" else shell.sandbox)
    if not why:
        return Finding("sandbox", "ok", f"{SANDBOX} works")
    fix = "Check shell.sandbox, and run outside any other sandbox."
    if sys.platform == "linux" and shell.sandbox == "auto":
        restricted = False
        with suppress(OSError):
            restricted = APPARMOR_SWITCH.read_text().strip() == "1"
        fix = linux_fix(shutil.which("bwrap"), restricted)
    return Finding("sandbox", "fault", f"There is none: {why}.", fix)


def linux_fix(bwrap: str | None, restricted: bool) -> str:
    if not bwrap:
        return "Install it: `sudo apt install bubblewrap`, or the same with dnf or pacman."
    if restricted:
        return APPARMOR_FIX.format(bwrap=Path(bwrap).resolve())
    return "Allow user namespaces: `sudo sysctl user.max_user_namespaces=15000`. A container must be given them."
