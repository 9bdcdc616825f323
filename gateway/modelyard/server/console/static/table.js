import { h, patch } from "./dom.js";

/** A table whose rows are updated in place. In a narrow window, each row becomes a block. */
export class Table {
  #heads;
  #rows = new Map();
  #body = h("tbody");

  /** A column with no heading is for buttons. */
  constructor(label, heads) {
    this.#heads = heads;
    const cells = heads.map((head) => h("th", { scope: "col" }, head));
    const head = h("thead", {}, h("tr", {}, ...cells));
    this.element = h("table.listing", { ariaLabel: label }, head, this.#body);
  }

  /** Each row is `[id, cells]`. An empty cell shows a dash, and is left out of a block. */
  update(rows) {
    const ids = new Set(rows.map(([id]) => id));
    for (const [id, row] of this.#rows) {
      if (ids.has(id)) continue;
      row.remove();
      this.#rows.delete(id);
    }
    let next = this.#body.firstChild;
    for (const [id, cells] of rows) {
      if (!this.#rows.has(id)) this.#rows.set(id, h("tr"));
      const row = this.#rows.get(id);
      patch(row, cells.map(this.#cell));
      if (row === next) next = row.nextSibling;
      else this.#body.insertBefore(row, next);
    }
    this.element.hidden = rows.length === 0;
    return this.element;
  }

  #cell = (content, column) => {
    const cell = h(content ? "td" : "td.blank", {}, content || (this.#heads[column] && "–"));
    cell.dataset.head = this.#heads[column];
    return cell;
  };
}
