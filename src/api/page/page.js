// Draws the status page from the answers of `data`. Whatever the cluster says goes in as text.

/**
 * @typedef {{done_bytes: number, total_bytes: ?number, seconds_left: ?number}} Transfer
 * @typedef {{code: string, text: string, progress?: Transfer}} Reason
 * @typedef {{host: string, slotinit_version: string, free_bytes: ?number, total_bytes: ?number}} About
 * @typedef {{kind: string, name: string, bytes: number}} Stored
 * @typedef {{name: ?string, this?: boolean, slot?: ?(number | string), state: string, primary?: boolean,
 *   position?: ?number, engine_version?: ?string, reason?: ?Reason, stored?: Stored[], about?: About}} Member
 * @typedef {{last_backup: ?string, restorable_from: ?string, restorable_until: ?string, last_test: ?string,
 *   last_test_passed: ?boolean, backup_due: ?string, work: ?string, progress?: Transfer}} Backups
 * @typedef {{line: string, host: ?string, inside: ?string, container: ?string, asks_first: boolean}} Command
 * @typedef {{is_urgent: boolean, problem: string, remedy: string, command: ?Command}} Advice
 * @typedef {{level: string, sentence: string, advice: Advice[], update: ?[number, number]}} Summary
 * @typedef {{time: string, member: string, kind: string, text: string}} Happening
 * @typedef {{cluster: string, members: Member[], missing_slots: number[], backups?: Backups}} Status
 * @typedef {{now: string, summary: Summary, status: Status, events: Happening[]}} Data
 * @typedef {Node | string | false | null | undefined} Child
 */

const POLL_MS = 1000;
const STALE_MS = 5000;
/** Each member's position is up to this old, so a smaller lag cannot be seen. */
const LEAST_LAG_MS = 3000;
const FIRST_EVENTS = 10;

/** @type {Record<string, string>} */
const TONES = {
  synced: "safe",
  donor: "safe",
  serving: "safe",
  witness: "safe",
  standby: "safe",
  absent: "act",
  halted: "act",
  "no quorum": "act",
  refused: "act",
  frozen: "act",
  unknown: "unknown",
};
/** @type {Record<string, string>} */
const EVENT_TONES = {
  bootstrap: "accent",
  election: "accent",
  recovery: "accent",
  start: "safe",
  absence: "watch",
  restart: "watch",
  "set-aside": "watch",
  trouble: "act",
};
const AT_REST = ["serving", "running", "standing-by", "witnessing"];

/** @type {?Data} */
let data = null;
let heardAt = Date.now();
let whyStale = "";
/** The primary's position at each answer, the oldest first. @type {[number, number][]} */
let positions = [];

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} selector A tag, and then any classes with a dot before each.
 * @param {...Child} children
 */
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/**
 * Leaves what has not changed in place, so that the focus and a selection stay.
 * @param {string} id
 * @param {...Child} children
 */
function fill(id, ...children) {
  const [target, wanted] = [byId(id), [...make("div", ...children).childNodes]];
  wanted.forEach((node, index) => {
    const old = target.childNodes[index];
    if (!old) target.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (target.childNodes.length > wanted.length) target.lastChild?.remove();
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const count = bytes / 1024 ** power;
  return `${count.toFixed(power > 0 && count < 10 ? 1 : 0)}\xa0${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
function span(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds}\xa0s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}\xa0min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)}\xa0h` : `${Math.round(seconds / 86400)}\xa0days`;
}

/** @param {string | number} time */
const clock = (time) =>
  new Date(time).toLocaleString(undefined, {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
  });

/**
 * A bar that is filled from its start. The words beside it say the same, for a screen reader too.
 * @param {string} tone
 * @param {number} share
 */
function bar(tone, share) {
  const filled = make("span");
  filled.style.width = `${Math.round(100 * Math.min(share, 1))}%`;
  return make(`div.bar.${tone}`, filled);
}

/** @param {Transfer} transfer */
function progress({ done_bytes: done, total_bytes: total, seconds_left: left }) {
  const words = size(done) + (total ? ` of about ${size(total)}` : "") +
    (left === null ? "" : `, ${span(1000 * left)} left`);
  return make("div", !!total && bar("accent", done / total), make("p.faint", words));
}

/** @param {[string, Child][]} rows */
const facts = (rows) =>
  make("dl", ...rows.flatMap(([name, value]) => value ? [make("dt", name), make("dd", value)] : []));

/**
 * What stands between backticks is set as code.
 * @param {string} text
 */
const prose = (text) => text.split("`").map((part, index) => index % 2 ? make("code", part) : part);

/** @param {Advice} advice */
function adviceCard({ is_urgent, problem, remedy, command }) {
  return make(
    `div.card.advice.${is_urgent ? "act" : "watch"}`,
    make("h3", ...prose(`${problem}.`)),
    make("p", ...prose(remedy.endsWith(".") ? remedy : `${remedy}.`)),
    ...(command ? commandLines(command) : []),
  );
}

/** @param {Command} command */
function commandLines({ line, host, inside, container, asks_first }) {
  const inPortainer = inside && container
    ? ` In Portainer, open the console of the container \`${container}\`, and run \`${inside}\`.`
    : "";
  const consent = asks_first ? " It only says what is at stake, until you add `--yes`." : "";
  return [
    make("p.faint", host ? `Run this on the host ${host}:` : "Run this on a manager of the Swarm:"),
    make("div.command", make("code", line), make("button", "Copy")),
    !!(consent || inPortainer) && make("p.faint", ...prose(consent + inPortainer)),
  ];
}

/**
 * The engines count positions in different units, so the lag is given as a time: for how long the
 * primary has been ahead of this position.
 * @param {Member} member
 */
function lag({ position, primary }) {
  const last = positions.at(-1);
  if (primary || !last || typeof position !== "number") return null;
  const passed = positions.findIndex(([, ahead]) => ahead > position);
  if (passed < 0) return "None";
  const behind = last[0] - positions[passed][0];
  if (behind < LEAST_LAG_MS) return passed === 0 ? "Measuring" : `Under ${span(LEAST_LAG_MS)}`;
  return (passed === 0 ? "Over " : "") + span(behind);
}

/** @param {Member} member */
function disk({ name, stored, about }) {
  if (!about?.total_bytes || about.free_bytes === null) return null;
  const own = stored?.find((it) => it.kind === "seat" && it.name === name);
  const used = 1 - about.free_bytes / about.total_bytes;
  const words = `${own ? `${size(own.bytes)} of data, ` : ""}${size(about.free_bytes)} free`;
  return make("div", words, bar(used > 0.9 ? "watch" : "unknown", used));
}

/** @param {Member} member */
function role({ primary, state, engine_version }) {
  if (state === "absent") return "Missing";
  if (!engine_version) return primary ? "Runs the program" : "Standby";
  if (primary) return "Primary: takes the writes";
  return state === "witness" ? "Witness: only votes" : "Replica";
}

/** @param {Member} member */
function memberCard(member) {
  const { state, reason, about, engine_version: engine } = member;
  const kind = state === "absent" ? ".missing" : member.primary ? ".primary" : "";
  const versions = [engine, about && `slotinit ${about.slotinit_version}`].filter(Boolean);
  return make(
    `li.member.${Object.hasOwn(TONES, state) ? TONES[state] : "watch"}${kind}`,
    make("p.role", role(member)),
    make("span.link"),
    make(
      "div.card",
      make(
        "div.title",
        make("div.cylinder", make("span"), make("span"), make("span")),
        make("div", make("h3", member.name ?? `Slot ${member.slot}`), make("p.state", state)),
      ),
      state === "absent" && make("p.faint", "No task answers for this member."),
      !!reason && !AT_REST.includes(reason.code) && make("p.faint", `${reason.text}.`),
      reason?.progress && progress(reason.progress),
      facts([["Host", about?.host], ["Version", versions.join(", ")], ["Disk", disk(member)], ["Lag", lag(member)]]),
    ),
  );
}

/**
 * @param {Backups | undefined} backups
 * @param {number} now
 * @param {Member} [own]
 */
function backupLines(backups, now, own) {
  if (!backups && own && !own.engine_version && !own.primary) {
    return [make("p", "Only the task that runs the program knows of its backups. Open this page on its node.")];
  }
  if (!backups) {
    return [make(
      "p",
      ...prose(
        "There are no backups. A mistake such as a dropped table reaches every member, and " +
          "only a backup undoes it. `SLOTINIT_BACKUP` turns them on.",
      ),
    )];
  }
  const { restorable_from: from, restorable_until: until, last_test: test, backup_due: due } = backups;
  const ago = (/** @type {string} */ time) => `${clock(time)} (${span(now - Date.parse(time))} ago)`;
  const none = due ? "None yet" : "Not known";
  const tested = test && make(
    `span.state.${backups.last_test_passed ? "safe" : "act"}`,
    `${backups.last_test_passed ? "Passed" : "Failed"}, ${ago(test)}`,
  );
  return [
    !!(from && until) && make(
      "div",
      make(
        "p",
        from === until
          ? `You can restore the data of ${ago(until)}.`
          : `You can restore to any second of this bar, up to ${ago(until)}.`,
      ),
      bar("safe", (Date.parse(until) - Date.parse(from)) / Math.max(now - Date.parse(from), 1)),
      make("p.ends.faint", make("span", clock(from)), make("span", "Now")),
    ),
    facts([
      ["Last backup", backups.last_backup ? ago(backups.last_backup) : none],
      ["Last test restore", tested || none],
      ["Next backup", due && (Date.parse(due) > now ? clock(due) : "Due now")],
      ["Now", backups.work],
    ]),
    !!backups.progress?.total_bytes && bar("accent", backups.progress.done_bytes / backups.progress.total_bytes),
  ];
}

/** @param {Happening} event */
const eventLine = ({ time, member, kind, text }) =>
  make(
    `li.${Object.hasOwn(EVENT_TONES, kind) ? EVENT_TONES[kind] : "unknown"}`,
    make("time", clock(time)),
    make("span.dot"),
    make("span", make("b", member), " ", ...prose(text)),
  );

/** @param {Data} data */
function draw({ now, summary, status, events }) {
  fill("cluster", status.cluster || "slotinit");
  fill("advice", ...summary.advice.map(adviceCard));
  const [done, all] = summary.update ?? [];
  fill(
    "update",
    !!(done && all) && make("div.card", `An update has reached ${done} of ${all} tasks.`, bar("accent", done / all)),
  );
  const members = status.members.toSorted((a, b) =>
    (a.name ?? "~").localeCompare(b.name ?? "~", "en", { numeric: true })
  );
  const missing = status.missing_slots.map((slot) => ({ name: null, slot, state: "absent" }));
  fill("members", ...[...members, ...missing].map(memberCard));
  fill("backups", ...backupLines(status.backups, Date.parse(now), members.find((member) => member.this)));

  const showsAll = byId("more").ariaExpanded === "true";
  fill("events", ...events.toReversed().slice(0, showsAll ? undefined : FIRST_EVENTS).map(eventLine));
  fill("more", showsAll ? "Show only the latest" : `Show all ${events.length} events`);
  byId("more").hidden = events.length <= FIRST_EVENTS;
}

/** An old "safe" must not stay on the screen. */
function drawVerdict() {
  const age = Date.now() - heardAt;
  const isStale = age > STALE_MS;
  if (!data && !isStale) return;
  const sentence = isStale || !data
    ? `This page is out of date, since ${whyStale || "the task does not answer"}. Open it on another node.`
    : data.summary.sentence;
  document.body.classList.toggle("stale", isStale);
  byId("verdict").className = isStale || !data ? "unknown" : data.summary.level;
  byId("freshness").className = isStale ? "act" : "safe";
  fill("verdict", sentence);
  const teller = data?.status.members.find((member) => member.this)?.name;
  fill("freshness", isStale ? `Last answer ${span(age)} ago` : `Live${teller ? `, as ${teller} sees it` : ""}`);
  document.title = `${data?.status.cluster || "slotinit"}: ${sentence}`;
}

async function poll() {
  try {
    // The page's own address may have the password in it, which fetch would refuse.
    const address = new URL("data", location.origin + location.pathname);
    const response = await fetch(address, { signal: AbortSignal.timeout(STALE_MS) });
    if (response.status === 401) {
      // To go on with the old password would use up this address's guesses.
      whyStale = "the password has changed and you must load it again";
      return;
    }
    whyStale = response.ok ? "" : `the task answers with error ${response.status}`;
    if (response.ok) accept(await response.json());
  } catch {
    whyStale = "";
  }
  setTimeout(poll, POLL_MS);
}

/** @param {Data} answer */
function accept(answer) {
  const position = answer.status.members.find((member) => member.primary)?.position;
  const isKnown = typeof position === "number";
  positions = isKnown ? [...positions.filter(([, old]) => old <= position).slice(-600), [Date.now(), position]] : [];
  draw(answer);
  [data, heardAt] = [answer, Date.now()];
  drawVerdict();
}

byId("more").addEventListener("click", () => {
  byId("more").ariaExpanded = String(byId("more").ariaExpanded !== "true");
  if (data) draw(data);
});

// The clipboard's newer interface exists only under HTTPS. The selection also shows what was copied.
byId("advice").addEventListener("click", ({ target }) => {
  const code = target instanceof HTMLButtonElement && target.previousElementSibling;
  if (!code) return;
  getSelection()?.selectAllChildren(code);
  fill("copied", document.execCommand("copy") ? "The command is copied." : "Copy the selected command.");
  setTimeout(() => fill("copied"), STALE_MS);
});

setInterval(drawVerdict, POLL_MS);
poll();
