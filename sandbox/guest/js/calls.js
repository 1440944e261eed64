// Host calls: promises that the daemon settles. Only so many are with it at once, and the rest wait their turn here.
({ MAX_CALLS, MAX_CALLS_IN_FLIGHT, MAX_PAYLOAD, sendCall, toJson }) => {
  const sent = new Map();
  let queue = [];
  let head = 0;
  let count = 0;
  let lastId = 0;

  function encode(name, args) {
    while (args.length && args.at(-1) === undefined) args.pop();
    const json = toJson([name, args]);
    // Half of a surrogate pair is not text that the daemon could use.
    if (!json.includes("\\ud")) return json;
    return json.replace(/\\\\|\\ud[89a-f]../g, (found) => (found.length > 2 ? "\ufffd" : found));
  }

  function dispatch() {
    while (head < queue.length && sent.size < MAX_CALLS_IN_FLIGHT) {
      const call = queue[head];
      queue[head++] = null;
      lastId = (lastId + 1) & 0x7fffffff;
      if (call.json.length <= MAX_PAYLOAD && sendCall(lastId, call.json)) sent.set(lastId, call);
      else call.reject(new RangeError(`The arguments of ${call.name} are larger than ${MAX_PAYLOAD >> 20} MiB`));
      call.json = null;
    }
  }

  return {
    hostCall(name, args) {
      const error = new Error(); // made now, while the stack shows the caller's line
      return new Promise((resolve, reject) => {
        if (++count > MAX_CALLS) throw new RangeError(`A cell may make at most ${MAX_CALLS} host calls`);
        queue.push({ name, json: encode(name, args), error, resolve, reject });
        dispatch();
      });
    },
    answer(id, succeeded, json) {
      const call = sent.get(id);
      const value = JSON.parse(json);
      sent.delete(id);
      if (succeeded) call.resolve(value);
      else call.reject(Object.defineProperty(call.error, "message", { value, writable: true, configurable: true }));
      dispatch();
    },
    hasCalls: () => sent.size > 0,
    /** Forget the calls that are still open, and return their names. */
    dropCalls() {
      const names = sent.size ? [...sent.values(), ...queue.slice(head)].map((call) => call.name) : [];
      sent.clear();
      queue = [];
      head = count = 0;
      return names;
    },
  };
};
