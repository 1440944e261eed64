// One cell from start to finish. The worker calls start, then step until that returns null, then report.
// It always calls finish, which runs none of the user's code and leaves nothing of the cell to run later.
(lib) => {
  const { classify, clip, display, print, settlement, toJson } = lib;
  const MAX_REJECTIONS = 5;
  const unhandled = new Map();
  let promise = null;
  let outcome = null; // [state, value]

  lib.slots[1] = (rejected, ...reason) => {
    if (reason.length) unhandled.set(rejected, reason[0]);
    else unhandled.delete(rejected);
  };

  const note = (text) => print(`[${text}]`);
  const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

  return {
    variables: () => toJson(lib.variableNames().map((name) => name.toWellFormed())),
    start(body) {
      promise = body();
      promise.then(
        (value) => (outcome ??= ["fulfilled", value]),
        (error) => (outcome ??= ["rejected", error]),
      );
    },
    fail(error) {
      outcome ??= ["rejected", error];
    },
    /** Do one piece of work. Returns how many milliseconds to wait for an answer, or null when the cell is over. */
    step() {
      if (outcome) return null;
      const wait = lib.runTimer();
      return wait === Infinity && !lib.hasCalls() ? null : wait;
    },
    /** Print the cell's value, and return its error or null as JSON. */
    report(names, nullMeansMemory) {
      const files = names.split(" ");
      // Without memory, the callbacks that set the outcome may not have run.
      const [state, value] = outcome ?? settlement(promise);
      if (state === "fulfilled" && value !== undefined) print(display(value));
      unhandled.delete(promise);
      if (unhandled.size) {
        const reasons = [...unhandled.values()];
        for (const reason of reasons.slice(0, MAX_REJECTIONS))
          note(`Unhandled rejection: ${classify(reason, files).message}`);
        if (reasons.length > MAX_REJECTIONS) note(counted(reasons.length - MAX_REJECTIONS, "more unhandled rejection"));
      }
      if (state === "fulfilled") return "null";
      if (state === "pending") {
        return toJson({ kind: "runtime", message: "The cell awaits a promise that nothing is left to settle" });
      }
      return toJson(value === null && nullMeansMemory ? { kind: "memory" } : classify(value, files));
    },
    finish(failed, outOfMemory, stopped) {
      promise = outcome = null;
      unhandled.clear();
      const [timers, calls, dropped] = [lib.dropTimers(), lib.dropCalls(), lib.closeScope(failed, outOfMemory)];
      for (const name of lib.shadowed(failed && !stopped)) {
        if (name === "tools") note("Your variable `tools` shadows the table of host functions until you delete it");
        else note(`Your variable \`${name}\` shadows the host function: call that as tools.${name}`);
      }
      if (stopped) return; // that everything ended with it goes without saying
      if (timers) note(`${counted(timers, "timer")} abandoned: timers end with their cell`);
      if (calls.length) {
        const names = [...new Set(calls)].join(", ");
        note(`${counted(calls.length, "host call")} (${names}) abandoned: calls end with their cell unless awaited`);
      }
      if (dropped.length) note(clip(`Dropped to free memory: ${dropped.join(", ")}`));
    },
  };
};
