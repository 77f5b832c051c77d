// Builds elements. Text only ever becomes a text node, so no value can become markup.

export const byId = (id) => document.getElementById(id);

/** `h("p.faint", {title}, "text", child, [more])`; the properties are optional. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (rest[0]?.constructor === Object) {
    const { style, ...properties } = rest.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
  }
  element.append(...rest.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const drawn = new WeakMap();

/**
 * Makes `parent` show `parts`, each `[key, data, build]`. A part whose data is unchanged keeps its
 * element, with whatever the user has typed or selected there; a rebuilt one keeps the focus.
 */
export function show(parent, parts) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  const controls = (element) => [...element.querySelectorAll("button, input")];
  let refocus;
  for (const [key, data, build] of parts.filter(Boolean)) {
    const signature = JSON.stringify(data);
    const old = before.get(key);
    if (old?.signature === signature) {
      after.set(key, old);
      continue;
    }
    const element = build();
    if (old?.element.contains(document.activeElement)) {
      refocus = controls(element)[controls(old.element).indexOf(document.activeElement)];
    }
    after.set(key, { signature, element });
  }
  for (const [key, old] of before) {
    if (after.get(key) !== old) old.element.remove();
  }
  let place = parent.firstChild;
  for (const { element } of after.values()) {
    if (element === place) place = place.nextSibling;
    else parent.insertBefore(element, place);
  }
  drawn.set(parent, after);
  refocus?.focus({ preventScroll: true });
}
