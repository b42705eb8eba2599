"""Which of git's settings a command may see, and which it may save."""

import re
from collections.abc import Collection, Iterable

from services.lib.secrets.redact import redact_text
from services.machine.sandbox.git.program import MAX_CONFIG_BYTES, Setting

GITS_SECTIONS = frozenset(
    """add advice alias am apply attr author blame branch checkout clean clone column commit committer core diff
    difftool feature fetch filter format fsck gc gitflow gpg grep i18n include includeif index init lfs log mailmap
    merge mergetool notes pack pretty protocol pull push rebase receive remote remotes repack rerere revert safe
    sparse stash status submodule tag trailer transfer url user versionsort worktree""".split()  # noqa: SIM905
)
"""Only these sections of the owner's own files are passed on, since other programs keep tokens there too."""
_CREDENTIAL = re.compile(
    r"credential\..*|.*\.(extraheader|cookiefile|ssl(key|cert)\w*|[\w-]*(token|pass|passwd|password|secret|api-?key))"
)
_WORKS_ONLY_OUTSIDE = re.compile(
    r"core\.(askpass|sshcommand|gitproxy|editor|pager|fsmonitor)|sequence\.editor|pager\..*"
    r"|gpg\.(.+\.)?(program|defaultkeycommand)"
)
_USER_IN_ADDRESS = re.compile(r"\b([a-z][a-z0-9+]{0,20})://([^\s/]*)@", re.IGNORECASE)
_TOKEN_IN_QUERY = re.compile(r"([?&][\w-]{0,40}(?:token|key|secret|password|sig)=)[^\s&]+", re.IGNORECASE)

_PREFERENCE = re.compile(
    r"core\.(filemode|ignorecase|precomposeunicode|symlinks|autocrlf|sparsecheckout\w*|quotepath|eol|safecrlf"
    r"|longpaths|abbrev|compression|untrackedcache|whitespace|commentchar)|extensions\.worktreeconfig"
    r"|user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|(advice|color|index|pack|status|rerere)\..+"
    r"|(gc|maintenance)\.auto\w*|push\.(default|autosetupremote|followtags)|fetch\.prune|merge\.(ff|conflictstyle)"
    r"|diff\.(renames|algorithm)|rebase\.(autostash|autosquash|updaterefs)|lfs\.(repositoryformatversion|.+\.access)"
    r"|branch\.(autosetup\w+|sort|.+\.(merge|rebase|description|vscode-merge-base|gh-merge-base))"
    r"|submodule\.(recurse|(.+\.)?(active|branch))|remote\..+\.(tagopt|prune|gh-resolved)"
)
_OF_NEW_REPOSITORY = re.compile(
    r"core\.(repositoryformatversion|bare|logallrefupdates)|extensions\.(objectformat|refstorage|partialclone)"
    r"|remote\..+\.(url|pushurl|fetch|promisor|partialclonefilter)|branch\..+\.remote|submodule\..+\.url"
    r"|(commit|tag)\.gpgsign|receive\.deny(currentbranch|deletes|nonfastforwards)"
)
_LFS_FILTER = (
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
)
_REMOTE_NAME = re.compile(r"\w[\w.-]*")
_PROGRAM_AS_ADDRESS = re.compile(r"-|[\w+.-]*::")


def shown(settings: Iterable[Setting]) -> list[Setting]:
    """Leaves out credentials, and the programs that need the owner's terminal, keys or daemons."""
    kept = (each for each in settings if not _CREDENTIAL.fullmatch(each[0]))
    kept = (each for each in kept if not _WORKS_ONLY_OUTSIDE.fullmatch(each[0]))
    return [(_without_login(name), _without_secrets(name, value)) for name, value in kept]


def _without_login(text: str) -> str:
    """Over ssh, a user's name is no secret. Over HTTP it is often the token itself."""

    def replace(found: re.Match[str]) -> str:
        return found[0] if "ssh" in found[1].lower() and ":" not in found[2] else f"{found[1]}://"

    return _USER_IN_ADDRESS.sub(replace, text)


def _without_secrets(name: str, value: str) -> str:
    if name.startswith(("branch.", "include")) or name.endswith((".fetch", ".worktree", "path", "file")):
        return _without_login(value)  # A name of a branch or a file may look like a token.
    masked = redact_text(_TOKEN_IN_QUERY.sub(r"\1", _without_login(value)), MAX_CONFIG_BYTES)
    # With a part masked, a filter could succeed with another result.
    return "false" if masked != value and name.startswith(("filter.", "merge.")) else masked


def is_plain(setting: Setting) -> bool:
    """Says whether a repository that a command made may keep it. It names no program of the command's choice."""
    name, value = setting
    if setting in _LFS_FILTER:
        return True
    if re.fullmatch(r"submodule\..+\.update", name):
        return value in ("checkout", "rebase", "merge", "none")
    return bool(_PREFERENCE.fullmatch(name) or _OF_NEW_REPOSITORY.fullmatch(name))


def is_preference(setting: Setting) -> bool:
    return bool(_PREFERENCE.fullmatch(setting[0]))


def retracked(settings: Iterable[Setting], owners: Iterable[Setting], owners_remotes: Collection[str]) -> list[str]:
    """Returns the settings that would make a branch that the owner tied to a remote push to an agent's."""
    tied = {name for name, value in owners if is_tracking(name) and value in owners_remotes}
    return [name for name, value in settings if name in tied and value not in owners_remotes]


def is_tracking(name: str) -> bool:
    return name.startswith("branch.") and name.endswith(".remote")


def remotes_in(settings: Iterable[Setting]) -> set[str]:
    return {found[1] for name, _ in settings if (found := re.fullmatch(r"remote\.(.+)\.(?:push)?url", name))}


def may_save(name: str, values: list[str], owners_remotes: Collection[str], remotes: Collection[str]) -> bool:
    """Judges a change to one of the owner's repositories. With no values, the setting is removed."""
    section, _, rest = name.partition(".")
    subject, _, key = rest.rpartition(".")
    is_address = not any(map(_PROGRAM_AS_ADDRESS.match, values))
    match section, key:
        case "remote", "url" | "pushurl":
            return is_address and subject not in owners_remotes and bool(_REMOTE_NAME.fullmatch(subject))
        case "remote", "fetch":  # Any other target would let the owner's next fetch overwrite their branches.
            targets = [re.fullmatch(r"[^:]+:refs/remotes/([\w.-]+)/[^:]+", each) for each in values]
            stays_apart = all(each and (each[1] == subject or each[1] not in owners_remotes) for each in targets)
            return stays_apart and (bool(values) or subject not in owners_remotes)
        case "branch", "remote":
            return all(each == "." or each in remotes for each in values)
        case "branch", "pushremote":
            return all(each in owners_remotes for each in values)
        case "branch", _ if subject and not values:  # The branch was deleted or renamed.
            return True
        case "submodule", "url":
            return is_address
        case ("submodule", "update") | ("filter", _):
            return bool(values or section == "submodule") and all(is_plain((name, each)) for each in values)
    return bool(_PREFERENCE.fullmatch(name))
