// JSON for the daemon. A `toJSON` that a cell adds to a built-in prototype has no say in it; a user's class does.
({ isObject, proxies }) => {
  const { getPrototypeOf, hasOwn, keys, setPrototypeOf } = Object;
  const { isArray } = Array;
  const unheard = [Object, Array, Function, RegExp].map((type) => type.prototype);
  const boxes = [String, Number, Boolean].map((type) => type.prototype);

  function hasOwnWay(value) {
    if (typeof value.toJSON !== "function") return false;
    while (value !== null && !hasOwn(value, "toJSON")) value = getPrototypeOf(value);
    return !unheard.includes(value);
  }

  /** A copy without prototypes. */
  function bare(value, key, ancestors) {
    if (isObject(value) && hasOwnWay(value)) value = value.toJSON(String(key));
    if (typeof value === "bigint") throw new TypeError("A BigInt cannot be passed as JSON: use Number() or String()");
    if (typeof value === "function") return undefined;
    if (!isObject(value)) return value;
    if (value instanceof RegExp) {
      const flags = value.flags.replace(/[^ims]/g, "");
      return (flags && `(?${flags})`) + value.source;
    }
    if (!proxies.has(value) && boxes.includes(getPrototypeOf(value))) return value.valueOf();
    if (ancestors.has(value)) throw new TypeError("A circular reference cannot be passed as JSON");
    ancestors.add(value);
    const copy = isArray(value) ? setPrototypeOf([], null) : { __proto__: null };
    if (isArray(value)) for (let i = 0; i < value.length; i++) copy[i] = bare(value[i], i, ancestors);
    else for (const name of keys(value)) copy[name] = bare(value[name], name, ancestors);
    ancestors.delete(value);
    return copy;
  }

  return { toJson: (value) => JSON.stringify(bare(value, "", new Set())) };
};
