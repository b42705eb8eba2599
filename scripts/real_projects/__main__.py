"""Prints a row for each project, and then what differed. It exits 1 if anything did."""

import argparse
import sys
import textwrap

from filelock import FileLock

from scripts.real_projects.catalog import GIT_ROUND, PROJECTS, Online
from scripts.real_projects.comparison import differences, failures, needless_questions, state
from scripts.real_projects.sides import CACHE, Desk

HEAD = """\
| project | outcomes | trees | questions (needless) | build and tests: owner | agent | ratio | git: owner | agent |
|---|---|---|--:|--:|--:|--:|--:|--:|"""


def compare(name, verbose):
    """Prints the project's row, and returns its faults."""
    project = PROJECTS[name]
    desk = Desk(name, project)
    lines = (*project.steps, *(line.format(root=project.root) for line in GIT_ROUND))
    desk.reset()
    desk.as_owner(lines[0])  # Otherwise only the owner would wait for the toolchain to be read from disk.
    desk.reset()
    owners = [desk.as_owner(line) for line in lines]
    owners_state = state(desk)
    desk.reset()
    with desk.agent() as as_agent:
        as_agent("true")  # The sandbox's start is no part of a build's time.
        agents = [as_agent(line) for line in lines]
    changed = differences(owners_state, state(desk))
    failed = failures("the owner", owners) + failures("the agent", agents)
    failed += failures("the owner, after the agent", [desk.as_owner(project.steps[-1])])
    needless = needless_questions(project, agents)

    questions = f"{sum(len(step.questions) for step in agents)} ({len(needless)})"
    owners_build, agents_build = (_seconds(steps[: len(project.steps)]) for steps in (owners, agents))
    cells = [name, "**fail**" if failed else "pass", "**differ**" if changed else "same", questions]
    cells += [f"{owners_build:.1f} s", f"{agents_build:.1f} s", f"{agents_build / owners_build:.2f}x"]
    cells += [f"{_seconds(steps[len(project.steps) :]):.1f} s" for steps in (owners, agents)]
    print(f"| {' | '.join(cells)} |", flush=True)
    for step in agents if verbose else ():
        print(f"$ {step.line}  # {step.seconds:.2f} s\n{step.output}", file=sys.stderr)
    return failed + changed + needless


def _seconds(steps):
    """A registry's speed is not the sandbox's."""
    return sum(step.seconds for step in steps if not isinstance(step.line, Online))


def main():
    parser = argparse.ArgumentParser("scripts/projects", description=__doc__, suggest_on_error=True)
    parser.add_argument("names", nargs="*", choices=PROJECTS, help="by default, all")
    parser.add_argument("--verbose", action="store_true", help="also show each result that the agent got")
    options = parser.parse_args()
    print(HEAD)
    faults = {}
    for name in options.names or PROJECTS:
        with FileLock(CACHE / "work" / f"{name}.lock"):
            faults[name] = compare(name, options.verbose)
    for name, found in faults.items():
        for fault in found:
            print(f"\n{name}: {textwrap.indent(fault, '    ').lstrip()}")
    return int(any(faults.values()))


sys.exit(main())
