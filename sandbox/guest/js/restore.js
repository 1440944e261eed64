// Rebuilds the variables from a snapshot. It runs none of the user's code: objects are made empty and then
// filled by definition. A variable that reaches anything which fails is left undefined.
(lib) => {
  const { describe, sourceOf } = lib;
  const { isArray } = Array;

  /** `stride` is 1 if references count from the node that holds them, and 0 if from the start of the heap. */
  function rebuild(heap, stride) {
    const made = new Array(heap.length);
    const failures = new Map();
    const factories = new Map();
    const settlers = new Map();
    const methodTables = new Map();

    function decodeAt(id, value) {
      if (!isArray(value)) return value;
      const [tag, text] = value;
      if (typeof tag === "number") return (made[id * stride + tag] ??= make(id * stride + tag));
      return tag === "number" ? Number(text) : tag === "bigint" ? BigInt(text) : undefined;
    }

    function makeFunction(source, strict, isMethod) {
      const script = `() => {${strict ? '"use strict";' : ""} return ${isMethod ? `{${source}\n}` : `(${source}\n)`}}`;
      if (!factories.has(script)) factories.set(script, lib.compile(script));
      const factory = factories.get(script);
      if (typeof factory === "string") throw new Error(factory);
      const result = factory();
      if (!isMethod) return result;
      const { value, get, set } = describe(result, Reflect.ownKeys(result)[0]);
      return value ?? get ?? set;
    }

    function make(id) {
      const node = heap[id];
      if (!isArray(node)) return node;
      const [kind, data] = node;
      if (kind === "Array") return data;
      if (kind === "Map") return new Map();
      if (kind === "Set") return new Set();
      if (kind === "Promise") {
        const settler = Promise.withResolvers();
        settlers.set(id, settler);
        settler.promise.catch(() => {});
        return settler.promise;
      }
      const [first, ...rest] = data.map((value) => decodeAt(id, value));
      switch (kind) {
        case "Object":
          return {};
        case "builtin":
          if (!lib.builtinAt.has(first)) throw new Error(`this engine has no ${first}`);
          return lib.builtinAt.get(first);
        case "host":
          return lib.hostFunction(first);
        case "Symbol":
          return rest[0] ? Symbol.for(first) : Symbol(first);
        case "Function": {
          const fn = makeFunction(first, ...rest);
          // Listed now, before the saved properties replace them.
          if (describe(fn, "prototype")?.writable === false) methodTables.set(fn, lib.methodsOf(fn));
          return fn;
        }
        case "prototype":
          return first.prototype;
        case "method":
          return methodTables.get(first).find(([fn, isStatic]) => isStatic === rest[0] && sourceOf(fn) === rest[1])[0];
        case "Date":
          return new Date(first);
        case "RegExp":
          return new RegExp(first, rest[0]);
        case "Error":
          return new Error();
        case "URL":
          return new URL(first);
        case "URLSearchParams":
          return typeof first === "string" ? new URLSearchParams(first) : first.searchParams;
        case "ArrayBuffer":
          return Uint8Array.fromBase64(first).buffer;
        case "DataView":
          return new DataView(...rest);
        case "TypedArray":
          return new lib.views[first](...rest);
        default:
          throw new Error(`unknown kind ${kind}`);
      }
    }

    function fill(id) {
      const [node, object] = [heap[id], made[id]];
      const decode = (value) => decodeAt(id, value);
      if (!isArray(node)) {
        for (const key of Object.keys(node)) if (typeof node[key] === "object") node[key] = decode(node[key]);
        return;
      }
      const [kind, data, prototype, extensible, properties] = node;
      if (kind === "Array") for (let i = 0; i < data.length; i++) data[i] = decode(data[i]);
      else if (kind === "Set") for (const item of data) object.add(decode(item));
      else if (kind === "Map")
        for (let i = 0; i < data.length; i += 2) object.set(decode(data[i]), decode(data[i + 1]));
      else if (kind === "Error")
        Object.defineProperty(object, "stack", { value: decode(data[0]), writable: true, configurable: true });
      if (properties === undefined) return;
      if (kind === "prototype" || typeof object === "function") {
        for (const key of Reflect.ownKeys(object)) Reflect.deleteProperty(object, key);
      }
      for (const [key, flags, ...values] of properties) {
        const [value, set] = values.map(decode);
        const common = { enumerable: flags.includes("e"), configurable: flags.includes("c") };
        const content = values.length === 2 ? { get: value, set } : { value, writable: flags.includes("w") };
        Object.defineProperty(object, decode(key), { ...common, ...content });
      }
      Object.setPrototypeOf(object, decode(prototype));
      if (!extensible) Object.preventExtensions(object);
    }

    function forAll(action) {
      for (let id = 0; id < heap.length; id++) {
        try {
          action(id);
        } catch (error) {
          if (!failures.has(id)) failures.set(id, error?.message ?? "out of memory");
        }
      }
    }

    forAll((id) => (made[id] ??= make(id)));
    // Settled while their results are still empty, or resolving would look for a `then` on them.
    for (const [id, { resolve, reject }] of settlers) {
      const [state, result] = heap[id][1];
      if (isArray(result) && failures.has(id * stride + result[0])) continue;
      (state === "fulfilled" ? resolve : reject)(decodeAt(id, result));
    }
    forAll(fill);
    return { decode: (value) => decodeAt(0, value), failures };
  }

  /** Extend the failures to every node that reaches one. */
  function spread(failures, heap, stride) {
    const referrers = heap.map(() => []);
    heap.forEach((node, id) => {
      for (const pending = [node]; pending.length;) {
        const part = pending.pop();
        if (typeof part !== "object" || part === null) continue;
        // The contents of a node can look like a reference, so a node is taken apart here.
        if (part === node && isArray(node)) pending.push({ ...node[1] }, node[2], node[4]);
        else if (isArray(part) && part.length === 1 && typeof part[0] === "number")
          referrers[id * stride + part[0]]?.push(id);
        else for (const value of Object.values(part)) pending.push(value);
      }
    });
    for (const [id, reason] of failures) for (const referrer of referrers[id]) failures.set(referrer, reason);
  }

  function read(json) {
    try {
      const snapshot = JSON.parse(json);
      if (snapshot.version !== 1 && snapshot.version !== lib.SNAPSHOT_VERSION)
        return `the snapshot has the unknown version ${snapshot.version}`;
      return isArray(snapshot.heap) && snapshot.variables && snapshot.lost ? snapshot : "the snapshot is damaged";
    } catch (error) {
      return `the snapshot is damaged: ${error?.message}`;
    }
  }

  return {
    /** Returns what is missing, as JSON. */
    restore(json) {
      const snapshot = read(json);
      if (typeof snapshot === "string") return lib.toJson([`all variables (${snapshot})`.toWellFormed()]);
      const stride = snapshot.version === 1 ? 0 : 1;
      const { decode, failures } = rebuild(snapshot.heap, stride);
      if (failures.size) spread(failures, JSON.parse(json).heap, stride); // the first copy has become the objects
      const lost = Object.entries(snapshot.lost);
      const define = (name, value) =>
        Reflect.defineProperty(globalThis, name, { value, writable: true, enumerable: true, configurable: true });
      for (const [name, value] of Object.entries(snapshot.variables)) {
        if (isArray(value) && failures.has(value[0])) lost.push([name, `failed to restore: ${failures.get(value[0])}`]);
        else define(name, decode(value));
      }
      for (const [name] of lost) if (!(name in globalThis)) define(name, undefined);
      lib.shadowed(false); // the cells that shadowed them were told
      return lib.toJson(lost.map(([name, reason]) => `${name} (${reason})`.toWellFormed()));
    },
  };
};
