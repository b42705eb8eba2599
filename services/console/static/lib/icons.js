import { svg } from "./dom.js";

const PATHS = {
  activity: "M2 10h3.5l2.5-6 4 12 2.5-6H18",
  approvals: "M10 2.5 4 4.8v4.7c0 3.7 2.4 6.5 6 8 3.6-1.5 6-4.3 6-8V4.8zM7.5 10l1.8 1.8 3.3-3.6",
  changes: "M4.5 2.5h7l4 4v11h-11zM10 6.5v4M8 8.5h4M8 14h4",
  board: "M3 3.5h14v13H3zM7.7 3.5v13M12.3 3.5v13",
  agents: "M9.5 13.5a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0zM8.5 11l8-8M14 5.5 16.5 8M11.5 8l2 2",
  machines: "M3 3.5h14V9H3zM3 11h14v5.5H3zM6 6.25h.1M6 13.75h.1",
  tools: "M3 4h14v12H3zM6 8l2.5 2L6 12M10.5 12.5H14",
  settings: "M3 6h7M14 6h3M3 14h3M10 14h7M14 6a2 2 0 1 1-4 0 2 2 0 0 1 4 0zM10 14a2 2 0 1 1-4 0 2 2 0 0 1 4 0z",
  pause: "M7 4.5v11M13 4.5v11",
  play: "M6.5 4.5v11l9-5.5z",
  folder: "M2.5 5h5l2 2h8v8.5h-15z",
  box: "M10 2.5l6.5 3.7v7.6L10 17.5l-6.5-3.7V6.2zM3.5 6.2 10 10l6.5-3.8M10 10v7.5",
  globe: "M17 10a7 7 0 1 1-14 0 7 7 0 0 1 14 0zM3 10h14M10 3c-3.5 4-3.5 10 0 14 3.5-4 3.5-10 0-14z",
  search: "M14 9A5 5 0 1 1 4 9a5 5 0 0 1 10 0zM12.7 12.7l4 4",
  close: "M5 5l10 10M15 5 5 15",
  next: "M8 5.5 12.5 10 8 14.5",
  plus: "M10 4v12M4 10h12",
  copy: "M7 7h9.5v9.5H7zM13 4V3.5H3.5V13H4",
  undo: "M7 4 3.5 7.5 7 11M3.5 7.5H12a4.25 4.25 0 0 1 0 8.5H8",
  theme: "M17 10a7 7 0 1 1-14 0 7 7 0 0 1 14 0zM10 3v14M10 7h4M10 10h6M10 13h4",
  leave: "M8 3.5H3.5v13H8M8 10h9M13.5 6.5 17 10l-3.5 3.5",
  bell: "M4 14h12l-1.5-2.5V8a4.5 4.5 0 0 0-9 0v3.5zM8.5 17h3",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
