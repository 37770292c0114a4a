// A sortable table. Only its first rows are put in the page. An empty table is hidden, unless it is
// empty because of what the reader has selected.
const FIRST_ROWS = 15;
const rowsShown = {};

const textColumn = (key, title, value, show) => ({ key, title, value, show, className: "code" });
const numberColumn = (key, title, value, format) =>
  ({ key, title, value, show: (row) => format(value(row)), className: "number" });
// A narrow window does without these.
const optional = (column) => ({ ...column, isOptional: true });

// `usualOrder` is a column's key, with a leading minus for descending.
function drawTable(id, columns, rows, usualOrder, staysWhenEmpty = false) {
  const columnOf = (order) => columns.find(({ key }) => key === order?.replace(/^-/, ""));
  const order = columnOf(parameters.get(id)) ? parameters.get(id) : usualOrder;
  const [sortedBy, sign] = [columnOf(order), order?.startsWith("-") ? -1 : 1];
  const classOf = (column) =>
    column.className + (column.isOptional && column !== sortedBy ? " optional" : "");
  if (sortedBy)
    rows = rows.map((row) => [sortedBy.value(row), row])
      .sort(([a], [b]) => sign * ((a > b) - (a < b))).map(([, row]) => row);

  function header(column, i) {
    const descends = column === sortedBy ? sign > 0 : column.className === "number";
    const onclick = () => {
      choose({ [id]: (descends ? "-" : "") + column.key });
      byId(id).querySelectorAll("th button")[i].focus();
    };
    const cell = element("th", { className: classOf(column) }, element("button", { onclick }, column.title));
    if (column === sortedBy) cell.setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
    return cell;
  }

  function fill() {
    const shown = rowsShown[id] ?? FIRST_ROWS;
    const body = element("tbody");
    for (const column of columns) column.prepare?.(rows.slice(0, shown));
    for (const row of rows.slice(0, shown))
      body.append(element("tr", {}, ...columns.map((column) =>
        element("td", { className: classOf(column) }, (column.show ?? column.value)(row)))));
    const onclick = () => {
      rowsShown[id] = shown * 4;
      fill();
      // Once all rows are shown the button goes, and the first new row takes the focus.
      const next = rows.length > shown * 4 ? byId(id).lastChild
        : Object.assign(byId(id).querySelector("tbody").rows[shown], { tabIndex: -1 });
      next.focus({ preventScroll: true });
    };
    byId(id).replaceChildren(
      element("table", {}, element("thead", {}, element("tr", {}, ...columns.map(header))), body),
      element("button", { onclick, hidden: rows.length <= shown }, `Show more of ${formatCount(rows.length)}`));
  }

  byId(id).parentNode.hidden = !rows.length && !staysWhenEmpty;
  fill();
}
