"""Review a branch under a cost limit, print the findings, and fail if any is severe.

python examples/nightly_review.py REPOSITORY --base main --max-cost 2

The exit code is 1 for a severe finding, and 2 if any file was left unreviewed.
"""

import argparse
import sys

from tickwork import TickworkError, run_sync


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("--base", default="main")
    parser.add_argument("--max-cost", type=float, default=2, help="in dollars")
    parser.add_argument("--config", help="a config.toml; without one, a provider's key is enough")
    given = parser.parse_args()

    result = run_sync(
        "reviewer",
        inputs={"base": given.base},
        workdir=given.repository,
        unattended=True,
        limits={"max_cost_usd": given.max_cost},
        config=given.config,
    )
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if result.status != "complete":
        print(f"{result.status}: {result.error or result.reason}", file=sys.stderr)
        return 2
    findings = result.data["findings"]
    for finding in findings:
        print("{file}:{line}: {severity}: {problem!r}".format(**finding))
    print(f"{result.data['files']} files, {len(findings)} findings, ${result.usage.cost_usd:.2f}")
    if result.data["unreviewed"]:  # no findings in a file that nobody read is no pass
        return 2
    return any(finding["severity"] == "high" for finding in findings)


if __name__ == "__main__":
    try:
        sys.exit(int(main()))
    except TickworkError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
