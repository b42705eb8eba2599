#!/bin/sh
# Installs Hawser @VERSION@, the version of the bridge that served this, for the current user. It needs no root.
# All of it is one function, so that a download that was cut short runs nothing.
install_hawser() {
  set -eu
  python=
  for name in python3 python3.15; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null </dev/null; then
      python=$name
      break
    fi
  done
  if [ -z "$python" ] && command -v uv >/dev/null; then
    python=$(uv python find --system '>=3.15' 2>/dev/null </dev/null) || true
  fi
  if [ -z "$python" ]; then
    echo "Hawser needs Python 3.15 or newer. Install it, then run this again." >&2
    exit 1
  fi
  "$python" -I - <<'PYTHON'
import base64, os, sys, tempfile
wheel = base64.b64decode("@WHEEL@")
pins = base64.b64decode("@PINS@").decode()
with tempfile.TemporaryDirectory() as folder:
    sys.path.insert(0, os.path.join(folder, "hawser.zip"))
    with open(sys.path[0], "wb") as file:
        file.write(wheel)
    from services.lib.releases.installer import install
    sys.exit(install("@VERSION@", "@TAG@", wheel, pins))
PYTHON
}
install_hawser
