// Times, sizes and names as people read them.

export const now = () => Date.now() / 1000;
export const count = (number) => number.toLocaleString("en");
export const plural = (number, word) => `${count(number)} ${word}${number === 1 ? "" : "s"}`;
export const machineOf = (target = "") => (target.startsWith("machine:") ? target.slice(8) : "");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const two = (number) => String(number).padStart(2, "0");
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

export function clock(time) {
  const date = new Date(time * 1000);
  const hour = `${two(date.getHours())}:${two(date.getMinutes())}`;
  const today = date.toDateString() === new Date().toDateString();
  return today ? `${hour}:${two(date.getSeconds())}` : `${DAY.format(date)} ${hour}`;
}

export function moment(time) {
  const date = new Date(time * 1000);
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(two).join("-");
  return `${day} ${[date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":")}`;
}

export function span(seconds) {
  for (const [unit, length] of Object.entries({ days: 86400, h: 3600, min: 60 })) {
    if (seconds >= 2 * length) return `${Math.round(seconds / length)} ${unit}`;
  }
  return `${Math.max(0, Math.round(seconds))} s`;
}

export const ago = (time) => (now() - time < 5 ? "just now" : `${span(now() - time)} ago`);

export function took(ms) {
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : span(ms / 1000);
}

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

export const lines = (text) => text.split("\n").flatMap((line) => line.trim() || []);
export const names = (text) => lines(text.replaceAll(",", "\n"));
