// Element builders. A string child always becomes a text node, so data is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/**
 * Return a new HTML element. In `attributes`, `on<event>` adds a listener, `style` is an object of style properties,
 * and a value of null, undefined or false omits the attribute.
 */
export const createElement = (tag, attributes = {}, ...children) =>
  initialiseElement(document.createElement(tag), attributes, children);

/** Return a new SVG element. The parameters are those of `createElement`. */
export const createSvgElement = (tag, attributes = {}, ...children) =>
  initialiseElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);

/** Replace the children of `element`, and return it. Flatten nested arrays, and omit null, undefined and false. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Call `setChildren` for a poll, keeping the scroll position of each table, and the focus on a link. */
export function refreshChildren(element, ...children) {
  const findTables = () => [...element.querySelectorAll(".table-container")];
  const scrollPositions = findTables().map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
  const focusedUrl = element.querySelector("a:focus")?.href;
  const focusedTableIndex = findTables().indexOf(document.activeElement);
  setChildren(element, children);
  findTables().forEach((table, index) => table.scrollTo(...(scrollPositions[index] ?? [0, 0])));
  const focusedLink = [...element.querySelectorAll("a")].find(({ href }) => href === focusedUrl);
  (focusedLink ?? findTables()[focusedTableIndex])?.focus({ preventScroll: true });
}

function initialiseElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}
