"""Asks once before git is used in a root that is only a part of its repository, as a folder of a monorepo is."""

import re
from collections import defaultdict

from services.lib.config.editing import set_values
from services.lib.config.layers import ConfigError
from services.lib.tools import Call, NotStarted
from services.machine.fs.git_layout import awaiting_consent, repository_of
from services.machine.fs.path_rules import PathRules
from services.machine.tools.context import Machine

_STARTS_COMMAND = r"(?:^|[;&|(`{\n]|\b(?:then|do|else|if|time|xargs|env)\s|=[^\s=]{0,200}\s)[ \t]*+"
_USES_REPOSITORY = re.compile(
    _STARTS_COMMAND + r"(?:[\w/]{0,200}/)?git\s++(?!(?:init|clone|ls-remote|(?:--)?version|(?:--)?help)\b)"
)


class Consents:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._of_key: defaultdict[str, tuple[str, ...]] = defaultdict(tuple)

    def allowed(self, key: str) -> tuple[str, ...]:
        return self._machine.settings.now.shell.repositories + self._of_key.get(key, ())

    def ask_at_first_use(self, command: str, folder: str, path_rules: PathRules, call: Call) -> None:
        """No approval takes a joined machine beyond its roots, nor a key beyond its own."""
        if "git" not in command or self._machine.joined or path_rules.key_roots or not path_rules.may_read:
            return
        key = call.caller.key
        used = repository_of(folder)
        if not used or used not in awaiting_consent(path_rules.roots, self.allowed(key)):
            return
        if not _USES_REPOSITORY.search(command):
            return
        reason = (
            f"Git here uses the repository {used.git_dir}. This lets the agent's commands read its whole history and "
            f"the files in {used.top}, less secrets, and change its branches. Only the roots' files can be written."
        )
        lasting = f"{used.top} in shell.repositories"
        if call.require_approval(reason, command, f"the history of {used.top}", lasting):
            self._save(used.top)
        else:
            self._of_key[key] += (used.top,)

    def _save(self, top: str) -> None:
        settings = self._machine.settings
        try:
            set_values({"shell.repositories": (*settings.now.shell.repositories, top)})
        except (ConfigError, OSError) as error:
            raise NotStarted(f"Nothing ran, since the owner's answer could not be saved: {error} Tell them.") from None
        settings.refresh()
