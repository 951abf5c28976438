// Follows a job's output through the API, from where the page says to start.

import { isSelected } from "./morph.js";
import { pause } from "./pause.js";
import { Terminal } from "./terminal.js";

const POLL_MS = 1000;
const RETRY_MS = 5000;
const PATIENCE_MS = 60_000;
const NEAR_BOTTOM_PX = 24;

const box = document.getElementById("log");
const status = document.getElementById("log-status");
const terminal = new Terminal();
const rows = new Map();

function draw({ isLast }) {
  const isFollowing = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_BOTTOM_PX;
  const lines = new Set(terminal.lines.at(-1).text ? terminal.lines : terminal.lines.slice(0, -1));
  for (const [line, row] of rows) {
    if (lines.has(line)) continue;
    row.remove();
    rows.delete(line);
  }
  for (const line of lines) {
    if (!rows.has(line)) rows.set(line, box.appendChild(document.createElement("div")));
    const row = rows.get(line);
    row.classList.toggle("aside", Boolean(line.aside));
    if (row.textContent === line.text) continue;
    if (isLast || !row.textContent || !isSelected(row)) row.textContent = line.text;
  }
  if (isFollowing) box.scrollTop = box.scrollHeight;
}

async function fetchPiece(position) {
  try {
    const url = `${box.dataset.url}?${new URLSearchParams({ ...position, rank: box.dataset.rank })}`;
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

function describe(piece) {
  if (piece.expired) return "The log has expired.";
  if (piece.finished) return rows.size ? "The output has ended." : "The job printed nothing.";
  return rows.size ? "Following the output." : "No output yet.";
}

async function follow() {
  let position = { attempt: Number(box.dataset.attempt), offset: Number(box.dataset.offset) };
  // An earlier attempt can take over again, and is then read on from where it was left.
  const left = new Map();
  if (position.offset) terminal.aside("Earlier output is not shown.");
  for (;;) {
    const piece = await fetchPiece(position);
    if (!piece) {
      status.textContent = "The log cannot be fetched just now; trying again.";
      await pause(RETRY_MS);
      continue;
    }
    if (piece.skipped_bytes) {
      terminal.aside(`${piece.skipped_bytes.toLocaleString()} bytes here were not kept.`);
    }
    terminal.write(piece.text);
    if (piece.next_attempt !== piece.attempt) terminal.aside(`Attempt ${piece.next_attempt}`);
    draw({ isLast: piece.finished });
    status.textContent = describe(piece);
    if (piece.finished) return;
    left.set(piece.attempt, piece.end_offset);
    const resumed = piece.next_attempt < piece.attempt ? left.get(piece.next_attempt) : undefined;
    position = { attempt: piece.next_attempt, offset: resumed ?? piece.next_offset };
    await pause(piece.more ? 0 : POLL_MS);
  }
}

follow();
