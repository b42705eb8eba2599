"""Sign and publish the releases that joined machines update to.

Keep the private key away from the bridge: then whoever takes the bridge still can't put code on your machines.

example: hawser release keygen /media/stick/release.key
         hawser release publish dist/hawser_bridge-0.2.0-py3-none-any.whl --key /media/stick/release.key
"""

import argparse
from pathlib import Path

from services.cli.terminal.usage import add_action
lazy from services.cli.client import releases


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    keygen = add_action(actions, "keygen", "make a signing key, and pin its public half in new bundles", "release.key")
    keygen.add_argument("file", type=Path, metavar="FILE", help="where the private key goes")
    pin = add_action(actions, "pin", "pin a public key that was made on another machine in new bundles", "hwp_Vb3…")
    pin.add_argument("public", metavar="PUBLIC_KEY")
    about = "sign a wheel, or take a signed release, and offer it to machines"
    add = add_action(actions, "publish", about, "--key release.key").add_argument
    add("file", type=Path, nargs="?", metavar="FILE", help="a wheel or a signed release (this very Hawser)")
    add("--key", type=Path, metavar="FILE", help="the private key to sign with")
    add("--requirements", type=Path, metavar="FILE", help="dependencies with hashes (resolved with uv)")
    add("--out", type=Path, metavar="FILE", help="only write the signed release, to publish on the bridge")


def run(args: argparse.Namespace) -> None:
    if args.action == "keygen":
        print(releases.keygen(args.file))
    elif args.action == "pin":
        print(releases.pin(args.public))
    else:
        print(releases.publish(args.file, args.key, args.requirements, args.out))
