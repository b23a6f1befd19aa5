// All that the reader chooses is kept in the page's address, so a view survives Back and a reload, and can be linked to.

export function chosen(key) {
  return new URLSearchParams(location.search).get(key);
}

export function addressWith(choices, sectionId) {
  const query = new URLSearchParams(location.search);
  for (const [key, value] of Object.entries(choices)) {
    if (value === "") {
      query.delete(key);
    } else {
      query.set(key, value);
    }
  }
  return `?${query}#${sectionId}`;
}

export function remember(choices, sectionId) {
  history.replaceState(null, "", addressWith(choices, sectionId));
}

// Fills the key's menus, and returns the choice that the address names, or else the `usual` one.
// A choice has a `name`, and may have a `text` to show for it and be `disabled`.
export function offer(key, choices, usual = choices[0]) {
  const choice = choices.find(({ name }) => name === chosen(key)) ?? usual;
  for (const menu of document.getElementsByName(key)) {
    menu.replaceChildren();
    for (const { name, text = name, disabled = false } of choices) {
      menu.add(Object.assign(new Option(text, name), { disabled }));
    }
    menu.value = choice.name;
    menu.parentElement.hidden = choices.length === 1;
  }
  return choice;
}
