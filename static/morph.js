// Makes an element match a fresh copy by changing only what differs, so that focus, selection,
// scrolling and open folds survive. Children with an id keep their identity as a list changes.

export function morph(current, fresh) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.data !== fresh.data && !isSelected(current)) current.data = fresh.data;
  } else if (!current.hasAttribute("data-drawn-here")) {
    copyAttributes(current, fresh);
    morphChildren(current, fresh);
  }
}

export function isSelected(node) {
  const selection = document.getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function copyAttributes(current, fresh) {
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
}

function morphChildren(current, fresh) {
  const unused = new Map();
  for (const node of current.childNodes) {
    if (!unused.has(kindOf(node))) unused.set(kindOf(node), []);
    unused.get(kindOf(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((child) => [unused.get(kindOf(child))?.shift(), child]);
  for (const node of [...unused.values()].flat()) node.remove();

  let previous = null;
  for (const [kept, child] of pairs) {
    if (kept) morph(kept, child);
    const node = kept ?? child;
    // Moving a node takes its focus away, so one that is already far enough along stays put.
    // Spaces are all alike, and go wherever they are needed.
    if (!kept || kindOf(kept) === "space" || !follows(kept, previous)) {
      const next = previous ? previous.nextSibling : current.firstChild;
      if (node !== next) current.insertBefore(node, next);
    }
    previous = node;
  }
}

function follows(node, previous) {
  return !previous || previous.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
}

function kindOf(node) {
  if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) return "space";
  return `${node.nodeName}#${node.id ?? ""}`;
}
