// Figures and names, as people read them.

export const whole = (n) => Math.round(n).toLocaleString("en-US");

export function compact(n) {
  if (n < 999.5) return String(Math.round(n));
  const [size, unit] = n < 999500 ? [1e3, "k"] : n < 999.5e6 ? [1e6, "M"] : [1e9, "B"];
  return Number((n / size).toPrecision(3)) + unit;
}

export function dollars(cost) {
  if (cost == null) return "unknown";
  if (!cost) return "$0";
  if (cost < 0.0001) return "<$0.0001";
  return `$${cost.toFixed(cost < 0.01 ? 4 : cost < 1 ? 3 : 2)}`;
}

export const percent = (part, all) => `${all ? Math.round((100 * part) / all) : 0}%`;

export const many = (n, one, several = `${one}s`) => `${whole(n)} ${n === 1 ? one : several}`;

export function lasting(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

export const moment = (time) => new Date(time * 1000).toLocaleString();

export function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 1440) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time * 1000).toLocaleDateString();
}

export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** Whether a waiting run is in the middle of a call, and needs nothing from a person. */
export const isAtWork = (run) => ["call_waiting", "sleeping"].includes(run.code);
export const hasEnded = (status) => !["running", "waiting", "paused"].includes(status);

/** Characters that hide or reorder text are spelled out, where a person is asked to trust it. */
export const spelledOut = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu, (one) => `\\u{${one.codePointAt(0).toString(16)}}`);

/** Like `JSON.parse`, but a whole number too long for JavaScript, such as an id, keeps its digits. */
export function parseExactly(text) {
  const exact = (key, value, { source }) => (/^-?\d{16,}$/.test(source ?? "") ? JSON.rawJSON(source) : value);
  return JSON.parse(text, JSON.rawJSON && /[:,[]\s*-?\d{16}/.test(text) ? exact : undefined);
}
