// Just enough of a terminal for training logs: returns, backspaces, erasing, and moving between
// lines, as nested progress bars do. Colours and all other escape sequences are dropped.

const MOST_LINES = 2000;
const LONGEST_LINE = 2000;
const LONGEST_SEQUENCE = 256;

const CONTROL_SEQUENCE = /\x1b\[(?<argument>[0-?]*)[ -/]*(?<action>[@-~])/;
const OTHER_SEQUENCE = /\x1b\][^\x07\x1b\n]{0,256}(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]/;
const TEXT = /(?<text>[^\x00-\x08\x0a-\x1f\x7f]+)/;
const TOKEN = new RegExp(
  [CONTROL_SEQUENCE, OTHER_SEQUENCE, TEXT, /[^]/].map((part) => part.source).join("|"),
  "g",
);
const UNFINISHED_SEQUENCE = /\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)$/;

export class Terminal {
  /** Each is `{text, aside}`, and keeps its identity while its text changes. */
  lines = [{ text: "" }];
  #row = 0;
  #column = 0;
  #heldBack = "";

  write(piece) {
    const output = this.#heldBack + piece;
    this.#heldBack = output.slice(-LONGEST_SEQUENCE).match(UNFINISHED_SEQUENCE)?.[0] ?? "";
    for (const token of output.slice(0, output.length - this.#heldBack.length).matchAll(TOKEN)) {
      const { text, action, argument } = token.groups;
      if (text) this.#print(text);
      else if (action) this.#control(action, Number.parseInt(argument, 10) || 0);
      else if (token[0] === "\n") this.#nextLine();
      else if (token[0] === "\r") this.#column = 0;
      else if (token[0] === "\b") this.#column = Math.max(0, this.#column - 1);
    }
    this.#dropOldLines();
  }

  /** A line of our own, below all the output so far. */
  aside(text) {
    if (!this.lines.at(-1).text) this.lines.pop();
    this.lines.push({ text, aside: true }, { text: "" });
    this.#row = this.lines.length - 1;
    this.#column = 0;
    this.#heldBack = "";
  }

  #print(text) {
    for (let start = 0; start < text.length; ) {
      if (this.#column >= LONGEST_LINE) this.#nextLine();
      const part = text.slice(start, start + LONGEST_LINE - this.#column);
      const line = this.lines[this.#row];
      const before = line.text.slice(0, this.#column).padEnd(this.#column);
      this.#column += part.length;
      line.text = before + part + line.text.slice(this.#column);
      start += part.length;
    }
  }

  #control(action, number) {
    const line = this.lines[this.#row];
    const count = Math.max(1, number);
    if (action === "A") this.#row = Math.max(0, this.#row - count);
    if (action === "B") this.#row = Math.min(this.lines.length - 1, this.#row + count);
    if (action === "C") this.#column = Math.min(LONGEST_LINE, this.#column + count);
    if (action === "D") this.#column = Math.max(0, this.#column - count);
    if (action === "G") this.#column = Math.min(LONGEST_LINE, count - 1);
    if (action === "K" && number === 0) line.text = line.text.slice(0, this.#column);
    if (action === "K" && number === 2) line.text = "";
  }

  #nextLine() {
    this.#row += 1;
    this.#column = 0;
    if (this.#row === this.lines.length) this.lines.push({ text: "" });
  }

  #dropOldLines() {
    const dropped = this.lines.splice(0, Math.max(0, this.lines.length - MOST_LINES));
    this.#row = Math.max(0, this.#row - dropped.length);
  }
}
