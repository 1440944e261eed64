// Writes the variables as a snapshot, in the format that docs/sandbox.md describes. It runs none of the user's code.
// A variable is saved whole or not at all: if anything it reaches cannot be saved, it is listed as lost.
(lib) => {
  const { MAX_SNAPSHOT, TypedArray, describe, intrinsic, kindOf, pathOf, proxies, sourceOf } = lib;
  const { getPrototypeOf, hasOwn, isExtensible } = Object;
  const { ownKeys } = Reflect;
  const quote = JSON.stringify;
  const STOPPED = Symbol();
  const STEPS_PER_LOOK = 100;
  const MAX_OBJECTS = 1_000_000; // keeps the largest snapshot well within its deadline
  const PART = 1 << 16;
  const MAX_KEYED_VIEW = 1 << 16; // listing the keys of a longer typed array would take too long

  const getters = (prototype, ...keys) => keys.map((key) => intrinsic(prototype, key));
  const [fileOf] = getters(Function.prototype, "fileName");
  const [timeOf] = getters(Date.prototype, "getTime");
  const [eachOfMap] = getters(Map.prototype, "forEach");
  const [eachOfSet] = getters(Set.prototype, "forEach");
  const [hrefOf] = getters(URL.prototype, "href");
  const [queryOf] = getters(URLSearchParams.prototype, "toString");
  const [bufferSize, isResizable] = getters(ArrayBuffer.prototype, "byteLength", "resizable");
  const [patternOf] = getters(RegExp.prototype, "source");
  const FLAGS = {
    d: "hasIndices",
    g: "global",
    i: "ignoreCase",
    m: "multiline",
    s: "dotAll",
    u: "unicode",
    v: "unicodeSets",
    y: "sticky",
  };
  const flagTests = Object.entries(FLAGS).map(([flag, name]) => [flag, intrinsic(RegExp.prototype, name)]);
  const viewParts = {
    DataView: getters(DataView.prototype, "buffer", "byteOffset", "byteLength"),
    TypedArray: getters(TypedArray.prototype, "buffer", "byteOffset", "length"),
  };
  // Any other built-in prototype means internal state that cannot be read.
  const ordinary = new Set([Object, TextEncoder, TextDecoder, Array].map((type) => type.prototype));

  class Lost {
    constructor(reason) {
      this.reason = reason;
    }
  }
  const lose = (reason) => {
    throw new Lost(reason);
  };

  const recipes = new WeakMap(); // a function -> how to rebuild it
  const methods = new WeakMap(); // a method that is rebuilt with its class -> [class, static]
  let recipesByText;
  let ids; // object or symbol -> its place in the heap
  let found; // the same, in order
  let here; // the place of the node being written, from which its references count
  let reused; // how many nodes come before those in `found`
  let lowest; // of the places that the variable refers to
  let builtins; // that it refers to
  let code; // that can run through it
  let room;
  let steps = 0;

  function recipeOf(fn) {
    if (!recipes.has(fn)) {
      const [file, source] = [fileOf(fn), sourceOf(fn)];
      if (file === undefined) lose("a bound or built-in function");
      if (!/^(cell|restored)-/.test(file)) lose("a function that was not written in a cell");
      const key = `${file} ${source}`;
      if (!recipesByText.has(key)) recipesByText.set(key, JSON.parse(lib.describeFunction(file, source)));
      recipes.set(fn, recipesByText.get(key));
      if (recipes.get(fn).methods) adoptMethods(fn);
    }
    const recipe = recipes.get(fn);
    return recipe.lost ? lose(recipe.lost) : recipe;
  }

  function adoptMethods(type) {
    for (const [method, isStatic] of lib.methodsOf(type)) {
      const original = fileOf(method) === fileOf(type) && recipes.get(type).methods.includes(sourceOf(method));
      if (original && !methods.has(method)) methods.set(method, [type, isStatic]);
    }
  }

  /** The class that this is the prototype of, if any. */
  function classOf(prototype) {
    const type = describe(prototype, "constructor")?.value;
    if (typeof type !== "function" || proxies.has(type) || pathOf.has(type)) return undefined;
    const property = describe(type, "prototype");
    return property?.value === prototype && recipeOf(type).methods ? type : undefined;
  }

  function spend(size) {
    if ((room -= size) < 0) lose(`over the snapshot's limit of ${MAX_SNAPSHOT >> 20} MiB`);
  }

  /** The engine looks for an interrupt only once in a millisecond or two, and a cell may be waiting. */
  function giveWay() {
    if (lib.shouldStop()) throw STOPPED;
  }

  function encode(value) {
    if (++steps % STEPS_PER_LOOK === 0) giveWay();
    const type = typeof value;
    if (type === "string") {
      if (value.length > room) spend(Infinity);
      const json = quote(value);
      spend(json.length);
      return json;
    }
    room -= 2; // at least
    if (type === "number") {
      if (value - value === 0 && (value !== 0 || 1 / value > 0)) return "" + value;
      return `["number","${value === 0 ? "-0" : value}"]`;
    }
    if (type === "boolean" || value === null) return "" + value;
    if (type === "undefined") return '["undefined"]';
    if (type === "bigint") return `["bigint",${encode("" + value)}]`;
    let id = ids.get(value);
    if (id === undefined) {
      if (reused + found.length === MAX_OBJECTS) lose(`over the snapshot's limit of ${MAX_OBJECTS} objects`);
      ids.set(value, (id = found.push(value) - 1));
    } else if (id < lowest) lowest = id;
    return "[" + (id - here) + "]";
  }

  /** An object as plain JSON, if that says all about it. */
  function plainObject(object) {
    const members = ownKeys(object);
    for (let i = 0; i < members.length; i++) {
      const key = members[i];
      const property = describe(object, key);
      if (!(property.writable && property.enumerable && property.configurable && typeof key === "string")) return;
      members[i] = encode(key) + ":" + encode(property.value);
    }
    return "{" + members.join() + "}";
  }

  function plainArray(array) {
    const items = [];
    for (let i = 0; i < array.length; i++) {
      const property = describe(array, i);
      if (!(property?.writable && property.enumerable && property.configurable)) return;
      items[i] = encode(property.value);
      if (room < 0) spend(0);
    }
    if (ownKeys(array).length !== array.length + 1 || !describe(array, "length").writable) return;
    return '["Array",[' + items.join() + "]]";
  }

  function shape(object, keys) {
    const properties = keys.map((key) => {
      const { value, get, set, writable, enumerable, configurable } = describe(object, key);
      const flags = (writable ? "w" : "") + (enumerable ? "e" : "") + (configurable ? "c" : "");
      return `[${encode(key)},"${flags}",${writable === undefined ? `${encode(get)},${encode(set)}` : encode(value)}]`;
    });
    return `${encode(getPrototypeOf(object))},${isExtensible(object)},[${properties.join()}]`;
  }

  /** Refuse an object that has state which properties do not show. */
  function checkAncestry(object, kind) {
    for (let above = getPrototypeOf(object); above !== null; above = getPrototypeOf(above)) {
      if (proxies.has(above)) lose("a proxy");
      if (pathOf.has(above)) {
        if (kind !== "Object" || ordinary.has(above) || above === Error.prototype) return;
        lose(/Generator|Iterator/.test(pathOf.get(above)) ? "an iterator" : `a ${pathOf.get(above).split(".")[0]}`);
      }
      const type = classOf(above);
      if (type && recipeOf(type).private) lose("an object with #private fields");
    }
  }

  /** What an object holds besides its properties. */
  function contents(object, kind) {
    const items = [];
    switch (kind) {
      case "Object":
      case "Array":
        return [];
      case "Map":
        eachOfMap(object, (value, key) => items.push(key, value));
        return items;
      case "Set":
        eachOfSet(object, (value) => items.push(value));
        return items;
      case "Date":
        return [timeOf(object)];
      case "RegExp":
        return [patternOf(object), flagTests.map(([flag, isSet]) => (isSet(object) ? flag : "")).join("")];
      case "Error":
        return [lib.stackOf(object)];
      case "URL":
        return [hrefOf(object)];
      case "URLSearchParams":
        return [lib.urlOfParams.get(object) ?? queryOf(object)];
      case "ArrayBuffer":
        if (isResizable(object)) lose("a resizable ArrayBuffer");
        if (bufferSize(object) > room) spend(Infinity);
        return [new Uint8Array(object).toBase64()];
      case "DataView":
      case "TypedArray":
        return [lib.typedArrayName(object) ?? kind, ...viewParts[kind].map((part) => part(object))];
      case "Promise": {
        const [state, result] = lib.settlement(object);
        return state === "pending" ? lose("a pending promise") : [state, result];
      }
      default:
        return lose(`a ${kind}`);
    }
  }

  /** Each variable gets its own node for it, so that it does not tie them together. */
  function builtinNode(value) {
    builtins.push(value);
    const path = pathOf.get(value);
    if (path === undefined) return `["host",[${encode(lib.hostNames.get(value))}]]`;
    if (!path.endsWith(".prototype")) code.push(path);
    return `["builtin",[${encode(path)}]]`;
  }

  function node(value) {
    if (pathOf.has(value) || lib.hostNames.has(value)) return builtinNode(value);
    if (typeof value === "symbol")
      return `["Symbol",[${encode(value.description)},${Symbol.keyFor(value) !== undefined}]]`;
    if (proxies.has(value)) lose("a proxy");
    const prototype = getPrototypeOf(value);
    const owner = hasOwn(value, "constructor") && classOf(value);
    if (!owner && isExtensible(value)) {
      const before = room;
      let json;
      if (Array.isArray(value)) json = prototype === Array.prototype && plainArray(value);
      else if (typeof value === "object") json = prototype === Object.prototype && plainObject(value);
      if (json) return json;
      room = before;
    }
    let kind = owner ? "prototype" : kindOf(value);
    let data = [owner];
    if (kind === "Function") code.push(sourceOf(value));
    if (kind === "Function" && methods.has(value)) [kind, data] = ["method", [...methods.get(value), sourceOf(value)]];
    else if (kind === "Function") {
      const recipe = recipeOf(value);
      if (recipe.methods && classOf(value.prototype) !== value) lose("a class whose prototype has another constructor");
      if (recipe.inBlock) code.push(lib.UNKNOWN_CODE);
      data = [recipe.source, recipe.strict, recipe.method === true];
    } else if (!owner) {
      checkAncestry(value, kind);
      data = contents(value, kind);
    }
    const isLongView = kind === "TypedArray" && data[3] > MAX_KEYED_VIEW;
    // A generator function's `prototype` would pass for a generator, and comes back by itself.
    const isGenerator = typeof value === "function" && /Generator/.test(pathOf.get(prototype));
    if (isLongView || isGenerator) code.push(lib.UNKNOWN_CODE); // what is skipped may lead anywhere
    let keys = isLongView ? [] : ownKeys(value).slice(kind === "TypedArray" ? data[3] : 0);
    if (isGenerator) keys = keys.filter((key) => key !== "prototype");
    return `["${kind}",[${data.map(encode).join()}],${shape(value, keys)}]`;
  }

  /** Write some JSON, and replace the estimates that were spent on the way by its size in bytes. */
  function measured(write) {
    const before = room;
    const json = write();
    room = before;
    spend(lib.utf8Length(json));
    return json;
  }

  /** Its `value` is encoded, or the `id` of a node. `pieces` are the text of the new nodes that it reaches. */
  function readVariable(name) {
    const property = describe(globalThis, name);
    if (!("value" in property)) lose("a getter");
    const [start, roomBefore, pieces] = [found.length, room, []];
    let next = start;
    here = 0;
    const value = measured(() => encode(property.value));
    const id = ids.get(property.value);
    const nextPiece = () => {
      const nodes = next > start ? [""] : [];
      for (const stop = room - PART; next < found.length && room > stop;) nodes.push(node(found[(here = next++)]));
      return nodes.join();
    };
    while (next < found.length) pieces.push(measured(nextPiece));
    return { name, value, id, pieces, start, end: next, lowest, code, bytes: roomBefore - room };
  }

  /** One that cannot be saved gets the reason as `lost`. */
  function readOrLose(name) {
    const [start, roomBefore] = [found.length, room];
    [lowest, builtins, code] = [start, [], []];
    try {
      return readVariable(name);
    } catch (error) {
      if (error === STOPPED) throw error;
      while (found.length > start) ids.delete(found.pop());
      room = roomBefore;
      const lost = error instanceof Lost ? error.reason : `could not be saved: ${error}`;
      return { name, lost, code: [lib.UNKNOWN_CODE] };
    } finally {
      for (const builtin of builtins) ids.delete(builtin);
    }
  }

  const send = (text) => lib.inParts(text, lib.sendPart);

  function write() {
    const [values, lost, read] = [new Map(), [], []];
    let separator = "\n";
    const add = ({ name, value, id, pieces }, shift) => {
      if (pieces.length) {
        [separator, ...pieces].forEach(send);
        separator = ",\n";
      }
      values.set(name, id === undefined ? value : `[${id + shift}]`);
    };
    send(`{"version":${lib.SNAPSHOT_VERSION},"heap":[`);
    const unchanged = lib.unchangedBlocks();
    for (const block of unchanged) {
      for (const variable of block.variables) add(variable, reused - block.start);
      [reused, room] = [reused + block.end - block.start, room - block.bytes];
    }
    const names = lib.variableNames();
    for (const name of names.filter((name) => !values.has(name))) {
      const variable = readOrLose(name);
      read.push(variable);
      if (variable.lost) lost.push(`${quote(name)}:${quote(variable.lost)}`);
      else add(variable, reused);
    }
    const saved = names.filter((name) => values.has(name)).map((name) => `${quote(name)}:${values.get(name)}`);
    send(`\n],"variables":{\n${saved.join(",\n")}\n},"lost":{${lost.join()}}}`);
    lib.keep(unchanged, read, found.length);
  }

  return {
    /** The functions among the properties of a class and of its prototype, as [function, static]. */
    methodsOf: (type) =>
      [type, type.prototype].flatMap((home) =>
        ownKeys(home)
          .flatMap((key) => Object.values(describe(home, key)))
          .filter((value) => typeof value === "function" && !proxies.has(value))
          .map((method) => [method, home === type]),
      ),
    save() {
      // If this is interrupted the tables stay until the next time: freeing them would hold up the waiting cell.
      [ids, found, recipesByText, room, reused] = [new Map(), [], new Map(), MAX_SNAPSHOT, 0];
      try {
        write();
      } catch (error) {
        if (error === STOPPED) return '{"kind":"cancelled","message":"The snapshot was abandoned"}';
        throw error;
      }
      ids = found = recipesByText = builtins = code = null;
      return "[]";
    },
  };
};
