"""How bash and PowerShell are started, so that each reports its true exit code and its last folder."""

import os
import shutil

from services.machine.policy import ShellKind
from services.machine.policy.powershell import OFFLINE_POWERSHELL
from services.machine.sandbox.platforms import PRINT_FOLDER, find_bash

# The trap is for `exit`, the plain report for a command that sets a trap of its own. Braces keep both out of `set -x`.
_REPORT = f'{{ [[ ! $__to ]] || builtin {PRINT_FOLDER} >"$__to" || :; __to=; }} 2>/dev/null'
_BASH = (
    "__command=$HAWSER_COMMAND __to=$HAWSER_FOLDER; unset HAWSER_COMMAND HAWSER_FOLDER; "
    f"trap '{_REPORT}' EXIT; eval \"$__command\"; "
    f'{{ __code=$?; set +x; }} 2>/dev/null; {_REPORT}; exit "$__code"'
)
_POWERSHELL = (
    "$OutputEncoding = [Console]::OutputEncoding = [Text.UTF8Encoding]::new($false);"
    "$ProgressPreference = 'SilentlyContinue'; if ($PSStyle) { $PSStyle.OutputRendering = 'PlainText' };"
    "$__to = $env:HAWSER_FOLDER; $__text = $env:HAWSER_COMMAND; $env:HAWSER_FOLDER = $env:HAWSER_COMMAND = $null;"
    "$global:__ok = $true; $global:LASTEXITCODE = 0;"
    # A parse of the text alone, so that an error in it shows nothing of what is added.
    "try { $null = [scriptblock]::Create($__text) }"
    "catch { [Console]::Error.WriteLine($_.Exception.InnerException.Message); exit 1 };"
    # Stepped by hand, so that `exit` does not lose a table that is still being laid out.
    "$__out = { Out-String -Stream -Width 200 | ForEach-Object { [Console]::Out.WriteLine($_) } }"
    ".GetSteppablePipeline(); $__out.Begin($true);"
    "try { . ([scriptblock]::Create($__text + [char]10 + [char]10 + '$global:__ok = $?')) |"
    " & { process { $__out.Process($_) } } }"
    # Left alone, an unknown command or a method's exception would end only this statement, and count as success.
    "catch { throw }"
    "finally { $__out.End(); $__file = [IO.File]::OpenWrite($__to);"
    " $__bytes = $OutputEncoding.GetBytes((Get-Location -PSProvider FileSystem).ProviderPath);"
    " $__file.Write($__bytes, 0, $__bytes.Length); $__file.Close() };"
    "if ($global:__ok) { exit 0 } elseif ($LASTEXITCODE) { exit $LASTEXITCODE } else { exit 1 }"
)


def find_shells(path: str) -> dict[ShellKind, str]:
    found: dict[ShellKind, str | None] = {
        "bash": find_bash(path),
        "powershell": shutil.which("pwsh", path=path) or shutil.which("powershell", path=path),
    }
    # The launcher of conda's PowerShell fails when it is started through a link.
    return {kind: _resolved(program) for kind, program in found.items() if program}


def _resolved(program: str) -> str:
    real = os.path.realpath(program)
    return real if os.path.basename(real) == os.path.basename(program) else program


def invocation(kind: ShellKind, program: str, command: str) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments and variables that run `command`."""
    if kind == "bash":
        # Among the arguments, `pkill -f NAME` would find NAME in its own shell.
        return [program, "--noprofile", "--norc", "-c", _BASH, "bash"], {"HAWSER_COMMAND": command}
    argv = [program, "-NoLogo", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
    return argv, OFFLINE_POWERSHELL | {"HAWSER_COMMAND": command}
