// The global scope. Host functions, `tools` and `args` live on the global object's prototype, so a user's
// variable of the same name shadows them, deleting it uncovers them, and syncing them never touches a variable.
({ describe, glue, hostCall, isObject }) => {
  const tools = {};
  // The engine would say only "not a function". These stay out of sight: they are inherited, and not enumerable.
  const foreign =
    "exec_command shell_command run_command shell bash exec write_stdin apply_patch str_replace edit_file read_file write_file list_dir readFile writeFile view_image update_plan";
  const refusal = (name) => ({
    value() {
      throw new ReferenceError(`tools.${name} is not defined`);
    },
  });
  Object.setPrototypeOf(
    tools,
    Object.create(Object.prototype, Object.fromEntries(foreign.split(" ").map((name) => [name, refusal(name)]))),
  );
  const provided = { tools, args: {} };
  Object.setPrototypeOf(globalThis, provided);

  const builtIn = new Map(Object.getOwnPropertyNames(globalThis).map((name) => [name, globalThis[name]]));
  const functions = new Map();
  const hostNames = new Map();
  let reported = [];
  let fresh = [];

  /** The one function of this name, whether or not the session has it just now. */
  function hostFunction(name) {
    if (!functions.has(name)) {
      const { [name]: call } = { [name]: (...args) => hostCall(name, args) };
      const wrapped = Object.hasOwn(glue, name) ? glue[name](call) : call;
      functions.set(name, wrapped);
      hostNames.set(wrapped, name);
    }
    return functions.get(name);
  }

  const remove = (name) => Reflect.deleteProperty(globalThis, name) || Reflect.set(globalThis, name, undefined);

  return {
    hostFunction,
    hostNames,
    tools,
    variableNames: () =>
      Object.getOwnPropertyNames(globalThis).filter(
        (name) => !builtIn.has(name) || !Object.is(builtIn.get(name), describe(globalThis, name).value),
      ),
    setFunctions(json) {
      for (const name of Object.keys(tools)) {
        Reflect.deleteProperty(tools, name);
        if (name !== "tools" && name !== "args") Reflect.deleteProperty(provided, name);
      }
      for (const name of JSON.parse(json)) {
        const value = hostFunction(name);
        Reflect.defineProperty(tools, name, { value, enumerable: true, configurable: true });
        if (name !== "tools" && name !== "args") Reflect.set(provided, name, value);
      }
    },
    /** Prepare for a cell that declares these names and has these arguments. */
    declare(names, args) {
      if (args) {
        provided.args = JSON.parse(args);
        if (!Reflect.deleteProperty(globalThis, "args")) Reflect.set(globalThis, "args", provided.args);
      }
      fresh = names ? names.split(" ").filter((name) => !Object.hasOwn(globalThis, name)) : [];
      for (const name of fresh) if (!(name in globalThis)) Reflect.set(globalThis, name, undefined);
    },
    /** Undo what a failed cell declared in vain. Returns the names of the objects dropped to free memory. */
    closeScope(failed, outOfMemory) {
      const declared = failed ? fresh : [];
      const value = (name) => describe(globalThis, name)?.value;
      const dropped = outOfMemory
        ? declared.filter((name) => isObject(value(name)) && typeof value(name) !== "function")
        : [];
      for (const name of declared) if (value(name) === undefined || dropped.includes(name)) remove(name);
      provided.args = {};
      fresh = [];
      return dropped;
    },
    /** The host functions that a variable has come to hide since the last call; after an error, all of them. */
    shadowed(all) {
      const before = all ? [] : reported;
      const hidden = (name) => Object.hasOwn(globalThis, name) && describe(globalThis, name).value !== provided[name];
      reported = Object.keys(provided).filter((name) => name !== "args" && hidden(name));
      return reported.filter((name) => !before.includes(name));
    },
  };
};
