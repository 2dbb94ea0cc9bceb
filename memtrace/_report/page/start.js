// Puts an explorer in the place of each run's data, which is JSON, gzipped and in Base64.

async function unpacked(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

(async () => {
  for (const data of document.querySelectorAll("article > script")) {
    const run = await unpacked(data.textContent);
    const node = document.getElementById("explorer").content.firstElementChild.cloneNode(true);
    data.replaceWith(node);
    new Explorer(node, run).choose(run.spaces[0]);
  }
  document.body.dataset.ready = "yes";
})();
