// Labels and names are users' text: they go into textContent or an attribute, never into markup.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Only on a change, so that text can be selected and copied.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

// Items that stay keep their nodes, and so a selection, a focus or a click. They must keep their order.
export function setList(list, items, keyOf, make, update) {
  const keys = new Set(items.map(keyOf));
  for (const node of [...list.children]) if (!keys.has(node.dataset.key)) node.remove();
  items.forEach((item, index) => {
    const next = list.children[index] ?? null;
    const node = next?.dataset.key === keyOf(item) ? next : list.insertBefore(make(item), next);
    node.dataset.key = keyOf(item);
    update(node, item);
  });
}
