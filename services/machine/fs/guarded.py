"""The paths and names that are guarded wherever the roots are. Letter case never matters to them."""

import os
import sys
import sysconfig
import unicodedata
from pathlib import Path

import bus_schema
import services

_APPLICATION_SUPPORT = "Library/Application Support/"
PROTECTED_IN_HOME = (
    # Credential stores
    *(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".netrc", "_netrc", ".git-credentials", ".pgpass"),
    *(".npmrc", ".pypirc", ".vault-token", ".password-store", ".cloudflared", ".gem/credentials", ".m2/settings.xml"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".terraform.d/credentials.tfrc.json", ".config/rclone"),
    *(".config/gh", ".config/glab-cli", ".config/gcloud", ".config/op", ".config/git/credentials"),
    *(".local/share/keyrings", "Library/Keychains", "Library/Cookies", "AppData/Roaming/GitHub CLI"),
    *("AppData/Roaming/Microsoft/Credentials", "AppData/Local/Microsoft/Credentials"),
    # Those of agents
    *(".claude/.credentials.json", ".claude.json", ".codex/auth.json", ".codex/config.toml", ".cursor/mcp.json"),
    *(".gemini/oauth_creds.json", ".config/github-copilot", ".cache/huggingface/token", ".config/Claude"),
    *(_APPLICATION_SUPPORT + "Claude", "AppData/Roaming/Claude"),
    # Shell start-up files and histories
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".bash_history"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".zsh_history", ".cshrc", ".tcshrc", ".kshrc"),
    *(".xprofile", ".xinitrc", ".pam_environment", ".config/fish", ".config/nushell", ".config/powershell"),
    *("Documents/PowerShell", "Documents/WindowsPowerShell"),
    # What starts by itself
    *("Library/LaunchAgents", ".config/systemd", ".local/share/systemd", ".config/autostart", ".config/environment.d"),
    "AppData/Roaming/Microsoft/Windows/Start Menu/Programs/Startup",
    # Browser profiles
    *(".mozilla", ".config/mozilla", ".config/google-chrome", ".config/chromium", ".config/BraveSoftware"),
    *(".config/microsoft-edge", "snap/firefox", "snap/chromium", "Library/Safari", "AppData/Roaming/Mozilla"),
    *(_APPLICATION_SUPPORT + name for name in ("Google/Chrome", "Firefox", "BraveSoftware", "Microsoft Edge", "Arc")),
    *("AppData/Local/Google/Chrome", "AppData/Local/Microsoft/Edge", "AppData/Local/BraveSoftware"),
)
PROTECTED_IN_SYSTEM = (
    *("/proc", "/sys", "/etc/shadow", "/etc/gshadow", "/etc/sudoers", "/etc/sudoers.d", "/etc/systemd"),
    *("/etc/crontab", "/etc/cron.d", "/etc/cron.hourly", "/etc/cron.daily", "/etc/cron.weekly", "/etc/cron.monthly"),
    *("/var/spool/cron", "/var/at", "/Library/LaunchAgents", "/Library/LaunchDaemons", "/Library/Keychains"),
)
READ_ONLY_IN_HOME = (".gitconfig", ".config/git")

ASK_TO_WRITE = (
    *(".mcp.json", ".claude", ".vscode", ".envrc", ".cursor", ".codex", ".gemini", ".zed", ".idea", ".devcontainer"),
    *(".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml"),
)
"""The owner's other tools run these files and folders by themselves, at any depth."""


def fold(path: str) -> str:
    """Returns one spelling for all that a case-blind disk takes as the same name."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path.casefold())


def asks_to_write(path: str, root: str = "") -> bool:
    """Only the part below `root` counts, so that a project may lie in a folder of such a name."""
    return any(part in ASK_TO_WRITE for part in fold(path[len(root) :]).split(os.sep))


def own_code() -> list[str]:
    """Returns Hawser's packages and the Python that runs them."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")]
    environment = [sys.prefix] if sys.prefix != sys.base_prefix else []
    beside = [str(Path(services.__path__[0]).with_name(name)) for name in ("sitecustomize.py", "sitecustomize")]
    return [*services.__path__, *bus_schema.__path__, *environment, *installed, *beside, sys.executable]
