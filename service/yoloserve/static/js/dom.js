// DOM construction. Strings only become text nodes, so no label or file name is parsed as markup.

export const $ = (id) => document.getElementById(id);

/** Returns a new element. Children that are null or false are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/** Sets CSS custom properties on an element, and returns the element. */
export function setVariables(element, variables) {
  for (const [name, value] of Object.entries(variables)) {
    element.style.setProperty(`--${name}`, value);
  }
  return element;
}
