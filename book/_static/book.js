// A page opened from disk may not fetch other pages, as the search does for its excerpts.
if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;

// In place of sphinx-togglebutton's handler, which loses its way when a title holds a link or a formula.
toggleClickHandler = (click) => {
  click.preventDefault();
  toggleHidden(click.currentTarget.querySelector(".toggle-button"));
};

// A phone's drawers would go on covering the section that was chosen in them.
document.addEventListener("click", ({ target }) => target.closest("a[href]")?.closest("dialog")?.close());

document.addEventListener("DOMContentLoaded", () => {
  if (typeof Search === "undefined") return;
  // Chapters come before the reference pages, whose entries match a method's name more exactly.
  // The chapter whose file has the name comes first, as its title may spell it out.
  Scorer.score = ([page, , , , score]) => {
    const words = [...document.querySelectorAll("input[name=q]")].flatMap((box) => box.value.toLowerCase().split(" "));
    return score + (page.startsWith("book/reference/") ? 0 : words.includes(page.split("/").pop()) ? 200 : 100);
  };

  // An excerpt is plain text, so it leaves out code and formulas, other than a lone letter or number.
  const toText = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    page.querySelectorAll(".cell_input, .cell > details, .run-links").forEach((node) => node.remove());
    page.querySelectorAll(".math").forEach((node) => {
      node.textContent = node.textContent.match(/^\\\(([^\\_^{]*)\\\)$/)?.[1] ?? "…";
    });
    return toText(page.body.innerHTML, anchor);
  };
});
