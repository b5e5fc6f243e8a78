// The app's routes, through Gradio's HTTP API. Every call takes the signal that cancels it.
window.xdServer = (() => {
  const LOST = "The connection to the server was lost. Your picture is still here: press Explain.";
  const BUSY = "The server is busy. Try again in a moment.";
  const REFUSED = "The request failed: the server refused it.";
  const address = (route) => `${(window.gradio_config?.root ?? "").replace(/\/$/, "")}/gradio_api/${route}`;

  async function send(route, options) {
    const response = await fetch(address(route), options).catch(() => Promise.reject(new Error(LOST)));
    if (response.ok) return response;
    const tooLarge = `The picture is larger than ${Math.round(gradio_config.max_file_size / 1e6)} MB.`;
    throw new Error({ 413: tooLarge, 502: LOST, 503: BUSY, 504: LOST }[response.status] ?? REFUSED);
  }

  async function post(route, data, signal, more = {}) {
    const headers = { "Content-Type": "application/json", ...more };
    return (await send(route, { method: "POST", headers, body: JSON.stringify({ data }), signal })).json();
  }

  async function call(name, data, signal) {
    const [answer] = (await post(`run/${name}`, data, signal)).data;
    if (answer.error) throw new Error(answer.error);
    return answer;
  }

  // On ZeroGPU the page around a Space says whose quota to use. Gradio has found out if it does.
  function quotaHeaders() {
    if (!window.supports_zerogpu_headers) return {};
    const { port1, port2 } = new MessageChannel();
    parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
    return new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));
  }

  return {
    async upload(file, signal) {
      const body = new FormData();
      body.append("files", file, file.name);
      return (await (await send("upload", { method: "POST", body, signal })).json())[0];
    },
    look: (request, signal) => call("look", [request], signal),
    download: async (request, token, kind, signal) => (await call("download", [request, token, kind], signal)).content,
    async explain(request, signal, onMessage) {
      const { event_id } = await post("call/stream", [request], signal, await quotaHeaders());
      // Closing the stream stops the work, even if it is closed at once.
      const source = new EventSource(address(`call/stream/${event_id}`));
      await new Promise((resolve, reject) => {
        signal.addEventListener("abort", resolve);
        source.addEventListener("error", () => reject(new Error(LOST)));
        source.addEventListener("generating", ({ data }) => {
          const [message] = JSON.parse(data);
          onMessage(message);
          if (message.done) resolve();
        });
      }).finally(() => source.close());
    },
  };
})();
