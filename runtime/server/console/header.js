// The top of a run's page: what it is, what it has cost, and the ways to steer it.

import { failures, fill, h, pill, redraw } from "./dom.js";
import { compact, dollars, hasEnded, isAtWork, lasting, many, moment, percent, whole } from "./format.js";
import { limitsForm } from "./limits.js";
import { complain } from "./shell.js";
import { resumeOne, steering } from "./steering.js";
import { inPageWords } from "./wording.js";

function totals(usage, elapsed) {
  const facts = [
    ["cost", dollars(usage.cost_usd)],
    ["model calls", whole(usage.calls)],
    ["tokens in", compact(usage.input_tokens)],
    ["from cache", percent(usage.cache_read_tokens, usage.input_tokens)],
    ["tokens out", compact(usage.output_tokens)],
    ["elapsed", elapsed],
  ];
  return facts.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value)));
}

/** It goes on counting from the server's figure, so the two clocks need not agree. */
function stopwatch() {
  const el = h("span.elapsed");
  let timer;
  return {
    el,
    set(seconds, going) {
      const since = performance.now();
      const show = () => {
        fill(el, lasting(seconds + (going ? (performance.now() - since) / 1000 : 0)));
        if (going) timer = setTimeout(() => el.isConnected && show(), 500);
      };
      clearTimeout(timer);
      show();
    },
  };
}

export function runHeader(act) {
  const [title, figures, actions] = [h(".title"), h("dl.totals"), h(".controls")];
  const [pause, problems] = [h(".notices"), h(".notices")];
  const clock = stopwatch();
  let reason;

  async function resume(limits) {
    const before = reason;
    const after = await resumeOne(act, "main", limits);
    if (after?.status === "paused" && after.reason === before) {
      complain(new Error(`The run paused again at once, because ${before}.`));
    }
  }
  const resumeAsTyped = () => (pause.querySelector("form") ? pause.querySelector("form").requestSubmit() : resume());

  return {
    el: h(".run-head", null, h(".run-top", null, title, figures, actions), pause, problems),
    update({ run, agents, limits, now }) {
      const { error, warnings } = run;
      const status = run.status === "running" && agents[0].paused ? "pausing" : run.status;
      const stopped = status === "paused" || status === "pausing";
      const failed = agents.filter((agent) => agent.parent && ["failed", "stuck"].includes(agent.status)).length;
      reason = run.reason;
      redraw(title, [status, failed, isAtWork(run) && reason], () => [
        h("h1", null, h("span.gist", null, run.blueprint), pill(status), failures(failed)),
        h("p.muted", null, h("code", null, run.id), ` · ${moment(run.started)}`,
          isAtWork(run) && ` · ${run.code === "sleeping" ? "" : "waiting for "}${reason}`),
      ]);
      redraw(figures, run.usage, () => totals(run.usage, clock.el));
      const going = Boolean(act) && !hasEnded(run.status);
      clock.set((going ? now : run.updated) - run.started, going);
      redraw(actions, [going, stopped], () => going && steering(act, "main", stopped, "run", resumeAsTyped));
      redraw(pause, stopped && [status, reason, limits], () => stopped && (status === "pausing"
        ? h("p.notice", null, "Pausing. Nothing new starts, and the calls in flight finish first.")
        : h(".notice", null, h("p", null, `Paused: ${inPageWords(reason ?? "")}`),
          act && Object.keys(limits).length > 0 && limitsForm(limits, resume))));
      redraw(problems, [error, warnings], () => [
        error && h("p.notice.bad", null, error),
        warnings.length > 0 && h("details.notice", { open: failed > 0 && warnings.length < 4 },
          h("summary", null, many(warnings.length, "warning")),
          h("ul", null, warnings.map((text) => h("li", null, text)))),
      ]);
    },
  };
}
