for (const button of document.querySelectorAll("button.copy")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const text = button.previousElementSibling;
    getSelection().selectAllChildren(text);
    // The clipboard is closed to pages served over plain HTTP from another machine.
    await (navigator.clipboard?.writeText(text.textContent) ?? document.execCommand("copy"));
    button.textContent = "Copied";
  });
}
