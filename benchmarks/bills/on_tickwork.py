"""Run one job on Tickwork, with its default context settings: `on_tickwork.py JOB URL API`."""

import sys

from workload import JOBS, MODEL, PRICES, TASK, record_finding, tools_for

from tickwork import Blueprint, run_sync, tool


def main(job: str, url: str, api: str) -> None:
    tools = [tool(one, read_only=one is not record_finding) for one in tools_for(job)]
    names = [one.spec.name for one in tools]
    if job == "join":
        names.append("run_code")
    stage = {"available_tools": names, "max_iterations": 0}
    blueprint = Blueprint(agent={"name": "auditor"}, stages={"audit": stage})
    provider = {"api": api, "base_url": url, "context_window": JOBS[job].window, "prices": PRICES}
    config = {"providers": {"mock": provider}}
    result = run_sync(blueprint, TASK, model=f"mock/{MODEL}", config=config, tools=tools)
    if result.status != "complete":
        raise SystemExit(f"the run is {result.status}: {result.error or result.reason}")


if __name__ == "__main__":
    main(*sys.argv[1:])
