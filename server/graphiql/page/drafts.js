// Query tabs, History and favourites in local storage, which every window of the browser shares.
//
// GraphiQL would write its whole state over that of other windows, headers and all. Here a window writes only what it
// has changed since it last read or wrote, and never a header. The keys and formats are GraphiQL's own.

const PREFIX = "graphiql:";
const LISTS = ["queries", "favorites"];
const MAX_HISTORY = 20;
// GraphiQL keeps a second copy of its active tab under these keys. They are answered from the tab itself.
const OF_ACTIVE_TAB = ["query", "variables", "operationName", "headers"];
const OFFERED_EXAMPLES = "offeredExamples";
const ACTIVE_TAB = "runroster.activeTab";

function read(name) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + name));
  } catch {
    return null;
  }
}

const write = (name, value) => localStorage.setItem(PREFIX + name, JSON.stringify(value));
const listOf = (value) => (Array.isArray(value) ? value.filter(Boolean) : []);
const storedTabs = () => listOf(read("tabState")?.tabs).map(storable);
const storedEntries = (name) => listOf(read(name)?.[name]).map(withoutHeaders);

// crypto.randomUUID is missing on a page that is served over plain HTTP.
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const operationNameIn = (query) => /^(?:query|mutation|subscription)\s+(\w+)/m.exec(query)?.[1] ?? null;
const haveSameText = (one, other) => one.query === other.query && one.variables === other.variables;
const withoutHeaders = ({ headers, ...entry }) => entry;

function storable({ id, title, query, variables, operationName }) {
  operationName ??= operationNameIn(query);
  title ??= operationName ?? "<untitled>";
  return { id, title, query: query ?? "", variables: variables ?? "", operationName, headers: null, response: null };
}

export class Drafts {
  // This window's tabs as it last read or wrote them, by GraphiQL's id. One that was split off has another id inside.
  #saved = new Map();
  #savedEntries = new Map();
  #opening;

  constructor(examples) {
    const tabs = storedTabs();
    const activeId = sessionStorage.getItem(ACTIVE_TAB);
    let active = tabs.find((tab) => tab.id === activeId) ?? tabs[read("tabState")?.activeTabIndex];

    // Stored by GraphiQL itself, the second copy can be the only one, if another window wrote the tabs last.
    const [query, variables] = OF_ACTIVE_TAB.map((name) => localStorage.getItem(PREFIX + name));
    const copy = storable({ id: newId(), query, variables });
    if ((query || variables) && !tabs.some((tab) => haveSameText(tab, copy))) tabs.push((active = copy));

    // Each example is offered once, so that a closed one stays closed and a new one still appears.
    const offered = tabs.length ? listOf(read(OFFERED_EXAMPLES)) : [];
    for (const query of examples) {
      const example = storable({ id: newId(), query });
      if (![...offered, ...tabs.map((tab) => tab.title)].includes(example.title)) tabs.push(example);
    }

    this.#opening = { tabs, activeTabIndex: Math.max(tabs.indexOf(active), 0) };
    for (const tab of tabs) this.#saved.set(tab.id, tab);
    localStorage.removeItem(`${PREFIX}headers`);
    try {
      for (const name of LISTS) write(name, { [name]: storedEntries(name) });
      write("tabState", this.#opening);
      write(OFFERED_EXAMPLES, examples.map(operationNameIn));
      for (const name of OF_ACTIVE_TAB) localStorage.removeItem(PREFIX + name);
    } catch {
      // The storage is full. The page still opens, and says so when `saveTabs` fails too.
    }
  }

  /** Throws if the storage is full. */
  saveTabs(ownTabs, activeTabIndex) {
    const stored = new Map(storedTabs().map((tab) => [tab.id, tab]));
    const saved = new Map();
    for (const own of ownTabs) {
      const before = this.#saved.get(own.id);
      const tab = storable({ ...own, id: before?.id ?? own.id });
      if (!before || !haveSameText(before, tab)) {
        // If another window has edited this tab too, it becomes two.
        const theirs = stored.get(tab.id);
        if (before && theirs && !haveSameText(theirs, before) && !haveSameText(theirs, tab)) tab.id = newId();
        stored.set(tab.id, tab);
      } else if (stored.has(tab.id) && haveSameText(stored.get(tab.id), tab)) {
        // The title follows the text by a moment.
        stored.set(tab.id, tab);
      }
      saved.set(own.id, tab);
    }
    for (const [id, closed] of this.#saved) {
      if (!saved.has(id) && stored.has(closed.id) && haveSameText(stored.get(closed.id), closed)) stored.delete(closed.id);
    }

    const ownIds = [...saved.values()].map((tab) => tab.id);
    const order = [...new Set([...ownIds, ...stored.keys()])].filter((id) => stored.has(id));
    const activeId = ownIds[activeTabIndex];
    write("tabState", { tabs: order.map((id) => stored.get(id)), activeTabIndex: Math.max(order.indexOf(activeId), 0) });
    sessionStorage.setItem(ACTIVE_TAB, activeId);
    this.#saved = saved;
  }

  #saveEntries(name, entries) {
    const asTexts = (list) => new Set(list.map((entry) => JSON.stringify(entry)));
    const before = asTexts(this.#savedEntries.get(name) ?? []);
    const own = entries.map(withoutHeaders);
    const now = asTexts(own);
    const kept = [...asTexts(storedEntries(name))].filter((entry) => now.has(entry) || !before.has(entry));
    const added = [...now].filter((entry) => !before.has(entry));
    const merged = [...new Set([...kept, ...added])].map((entry) => JSON.parse(entry));
    write(name, { [name]: name === "queries" ? merged.slice(-MAX_HISTORY) : merged });
    this.#savedEntries.set(name, own);
  }

  // The rest is the interface of GraphiQL's `storage`.

  getItem(key) {
    const name = key.slice(PREFIX.length);
    if (name === "tabState") return JSON.stringify(this.#opening);
    if (OF_ACTIVE_TAB.includes(name)) return this.#opening.tabs[this.#opening.activeTabIndex][name];
    if (!LISTS.includes(name)) return localStorage.getItem(key);
    this.#savedEntries.set(name, storedEntries(name));
    return JSON.stringify({ [name]: this.#savedEntries.get(name) });
  }

  setItem(key, value) {
    const name = key.slice(PREFIX.length);
    if (LISTS.includes(name)) this.#saveEntries(name, JSON.parse(value)[name]);
    else if (name !== "tabState" && !OF_ACTIVE_TAB.includes(name)) localStorage.setItem(key, value);
  }

  removeItem(key) {
    localStorage.removeItem(key);
  }

  clear() {
    for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
  }
}
