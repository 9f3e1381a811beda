"""A long run of several agents over real files, with evictions and summaries.

Rules stand in for the model. It is reached over HTTP, on a server that bills a prefix cache.
"""

import re
from collections import Counter
from itertools import count

from support.model_server import call

TASK = "Audit this package's error handling. List each place that catches an error, by file."
MODEL = "lab/scripted"
INSTRUCTIONS = (
    "Survey the package|Split the work|Scan the folder|Verify the reports|Report the findings"
)
BLUEPRINT = """
description = "Reads a package, one worker per folder, and checks what they found."

[context.regions]
task = { kind = "pinned", budget = "4%" }
reports = { kind = "temporary", budget = "8%" }
findings = { kind = "compacting", budget = "2%" }
earlier_findings = { kind = "compact_history", source_region = "findings", budget = "6%" }
files = { kind = "temporary", budget = "34%" }

[stages.survey]
system_prompt = "Survey the package. Read enough to split the work."
available_tools = ["read_file", "grep"]

[stages.split]
mode = "fan_out"
split_prompt = "Split the work, one item per folder."
worker_stage = "scan"
merge_stage = "verify"
results_region = "reports"

[stages.scan]
allow_as_worker = true
system_prompt = "Scan the folder that is your task, and report."
available_tools = ["read_file"]

[stages.verify]
system_prompt = "Verify the reports against the source. Note each finding."
available_tools = ["read_file", "grep", "context_append"]
max_iterations = 5000
tool_routing = { overrides = { read_file = "files" } }
transitions = { report = {}, recover = { condition = "error" } }

[stages.report]
mode = "output"
system_prompt = "Report the findings."
transitions = {}

[stages.recover]
system_prompt = "Say what went wrong."
transitions = { verify = {} }
"""


def config(server):
    prices = {"input": 3.0, "output": 15.0, "cache_read": 0.3, "cache_write": 3.75}
    provider = server.provider("anthropic", prices=prices, max_output_tokens=2000)
    return {"default_model": MODEL, "providers": {"lab": provider}}


def policy(root, folders, steps):
    """Plays every agent of one run, whose verifying stage takes `steps` calls."""
    files = {
        folder: [
            path.relative_to(root).as_posix()
            for path in sorted((root / folder).glob("*.py"))
            if path.stat().st_size > 1500
        ]
        for folder in folders
    }
    everything = [path for some in files.values() for path in some]
    surveyed = count()
    verified = count()
    scanned = Counter()

    def catches(path):
        lines = enumerate((root / path).read_text("utf-8").splitlines(), 1)
        found = [f"line {n}: {line.strip()}" for n, line in lines if re.match(r"\s*except\b", line)]
        return f"{path}: {'; '.join(found) or 'no handlers'}"

    def play(seen):
        if "summary" in seen.items[-1].text[-100:]:
            named = sorted(set(re.findall(r"[\w/]+\.py", seen.text)))
            return f"Checked so far: {', '.join(named[-24:])}. The goal is to verify the rest."
        stage = re.findall(INSTRUCTIONS, seen.text)[-1]  # a later stage's are added to the prompt
        if stage == "Survey the package":
            n = next(surveyed)
            if n < 8:
                return call("read_file", path=everything[n * 7 % len(everything)], limit=90)
            return f"The package has {len(folders)} folders to scan."
        if stage == "Split the work":
            return call("fan_out", items=[{"id": one, "context": one} for one in folders])
        if stage == "Scan the folder":
            folder = seen.of("user")[0].strip()
            scanned[folder] += 1
            if scanned[folder] <= len(files[folder]):
                return call("read_file", path=files[folder][scanned[folder] - 1])
            return "\n".join(catches(path)[:70] for path in files[folder])
        if stage == "Report the findings":
            report = [catches(path) for path in everything if "no handlers" not in catches(path)]
            head = f"{len(report)} of {len(everything)} files catch errors."
            return call("submit_output", content="\n".join([head, *report]))
        n = next(verified)
        if n >= steps:
            return "All reports are verified."
        path = everything[n // 3 % len(everything)]
        if n % 3 == 0:
            return call("read_file", path=path, limit=110)
        if n % 3 == 1:
            return call("grep", pattern=r"except |raise |^(async )?def ", path=path)
        return call("context_append", region="findings", content=catches(path))

    return play
