// Wrappers for the host functions that need more than JSON in and out. `call` is the raw host call of that name.
({
  // How a record is printed, if it has the shape of a result. Going by shape survives a filter and a snapshot.
  [Symbol.for("show")]: (record) => {
    const fits = (types, ...optional) =>
      Object.entries(types).every(([key, type]) => typeof record[key] === type) &&
      Object.keys(record).every((key) => Object.hasOwn(types, key) || optional.includes(key));
    if (fits({ path: "string", line: "number", text: "string" }, "context")) {
      return [record.path, record.line, record.text].join(record.context ? "-" : ":");
    }
    if (!("code" in record && fits({ stdout: "string", stderr: "string" }, "code", "timedOut", "job"))) return;
    const { code, stdout, stderr, timedOut, job } = record;
    const running = code === null && job != null;
    const state = timedOut ? "timed out" : running ? `still running as job ${job}` : `exit code ${code}`;
    const ended = (text) => (text === "" || text.endsWith("\n") ? text : text + "\n");
    return `${ended(stdout)}${ended(stderr)}[${state}]`;
  },

  write:
    (call) =>
    async (path, text, ...rest) => {
      if (text === undefined || (typeof text === "string" && /^undefined\r?\n?$/.test(text))) {
        throw new TypeError("write: the text is undefined, so nothing was written. Check where it comes from");
      }
      return (await call(path, text, ...rest)) ?? undefined;
    },

  // JSON has no `undefined`, and a cell that ends with one of these should not print `null`.
  ...Object.fromEntries(
    ["edit", "plan"].map((name) => [
      name,
      (call) => async (...args) => (await call(...args)) ?? undefined,
    ]),
  ),

  fetch: (call) => {
    const headersOf = (pairs) => {
      const headers = new Map(Object.entries(pairs));
      const { get, has } = Map.prototype;
      return Object.defineProperties(headers, {
        get: { value: (name) => get.call(headers, String(name).toLowerCase()) ?? null },
        has: { value: (name) => has.call(headers, String(name).toLowerCase()) },
      });
    };
    // The body stays out of sight, so that logging a response does not print a whole page.
    const responseOf = ({ status, statusText, url, redirected, headers, body }) =>
      Object.defineProperties(
        { ok: status >= 200 && status < 300, status, statusText, url, redirected, headers: headersOf(headers) },
        { text: { value: async () => body }, json: { value: async () => JSON.parse(body) } },
      );
    return async (url, init, ...rest) => {
      if (typeof init?.headers?.[Symbol.iterator] === "function") {
        init = { ...init, headers: Object.fromEntries(init.headers) };
      }
      const result = await call(url?.href ?? url, init, ...rest);
      // An extension may have replaced `fetch`; its result is left as it is.
      return result?.type === "turnd.response" ? responseOf(result) : result;
    };
  },

  mcp: (call) => {
    // `await`, JSON.stringify and printing probe for these names. None of that may reach a server.
    const probed = (name) => typeof name === "symbol" || name === "then" || name === "toJSON" || name in {};
    const namespace = (member) =>
      new Proxy({}, { get: (target, name) => (probed(name) ? target[name] : member(name)) });
    // Code can still read base64, but printing a result leaves it out.
    const tidied = (value) => {
      if (typeof value !== "object" || value === null) return value;
      const bulk = value.type === "image" || value.type === "audio" ? "data" : "uri" in value ? "blob" : "";
      if (bulk && typeof value[bulk] === "string" && (bulk === "blob" || "mimeType" in value)) {
        Object.defineProperty(value, bulk, { enumerable: false });
      }
      Object.values(value).forEach(tidied);
      return value;
    };
    return namespace((server) => namespace((tool) => async (args) => tidied(await call(server, tool, args))));
  },
})
