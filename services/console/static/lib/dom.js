// Building the page. A string only ever becomes text, and what it would hide is spelled out.

const UNSEEN =
  /((?<!\p{Extended_Pictographic}\ufe0f?)[\u200d\ufe0f]|(?![\t\n \u200d\ufe0f])[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}])/u;
const NAMES = { "\r": "CR", "\x1b": "ESC", "\0": "NUL", "\b": "BS" };
const SVG = "http://www.w3.org/2000/svg";

export const hasUnseen = (text) => UNSEEN.test(text);

function revealed(text) {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    return h("span.unseen", NAMES[part] ?? `U+${code}`);
  });
}

/** Replaces the children. Lists are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) for (const part of revealed(String(child))) fragment.append(part);
  }
  element.replaceChildren(fragment);
  return element;
}

function build(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const name of classes.filter(Boolean)) element.classList.add(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (![undefined, null, false].includes(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** `h("a.class", {href, onclick}, ...children)` */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS(SVG, tag), classes, rest);
}

const drawn = new WeakMap();
const postponed = new WeakMap();
const PRESSED_MS = 100;

/** Makes the children match `items`. One whose `stamp` is the same is left alone, with its focus and selection. */
export function sync(parent, items, render, stamp = JSON.stringify) {
  clearTimeout(postponed.get(parent));
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  const focused = [...before].find(([, old]) => old.node.contains(document.activeElement))?.[0];
  for (const item of items) {
    const old = before.get(item.id);
    const mark = stamp(item);
    // A click is lost if its element is replaced between the press and the release.
    const pressed = old && old.mark !== mark && old.node.matches(":active");
    if (pressed) postponed.set(parent, setTimeout(sync, PRESSED_MS, parent, items, render, stamp));
    after.set(item.id, pressed || old?.mark === mark ? old : { mark, node: render(item) });
  }
  for (const [id, old] of before) if (after.get(id) !== old) old.node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  const replacement = after.get(focused)?.node;
  if (replacement && !replacement.contains(document.activeElement))
    (replacement.querySelector("button") ?? replacement).focus({ preventScroll: true });
  drawn.set(parent, after);
}

/** Draws one thing again, only if it has changed. */
export function redraw(parent, value, render) {
  sync(parent, [{ id: 0, value }], () => h(".contents", render(value)));
}
