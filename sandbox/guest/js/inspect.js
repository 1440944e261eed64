// Prints a value readably, much as Node does. Accessors of the user's objects are named, not run.
(lib) => {
  const { className, describe, isObject, kindOf, peek, settlement, sourceOf } = lib;
  const WIDTH = 100;
  const MAX_DEPTH = 10;
  const MAX_VALUES = 1_000_000; // shared objects can make a small graph print without end
  const MAX_BYTES_SHOWN = 1000;
  const { stringify } = JSON;

  function primitive(value) {
    if (typeof value === "string") return stringify(value);
    if (typeof value === "bigint") return `${value}n`;
    return Object.is(value, -0) ? "-0" : String(value);
  }

  function label(key) {
    if (typeof key === "symbol") return `[${String(key)}]`;
    return /^[A-Za-z_$][\w$]*$/.test(key) ? key : stringify(key);
  }

  function enclose(open, items, close, indent) {
    if (items.length === 0) return open + close;
    if (items.length < WIDTH) {
      const line = items.join(", ");
      if (indent.length + line.length <= WIDTH && !line.includes("\n")) return `${open} ${line} ${close}`;
    }
    const perLine = Math.floor(WIDTH / 2 / items.reduce((longest, item) => Math.max(longest, item.length), 1));
    if (open === "[" && perLine > 2 && !items.some((item) => item.includes("\n"))) {
      const rows = { length: Math.ceil(items.length / perLine) };
      items = Array.from(rows, (_, row) => items.slice(row * perLine, (row + 1) * perLine).join(", "));
    }
    return `${open}\n${indent}  ${items.join(`,\n${indent}  `)}\n${indent}${close}`;
  }

  /** A copy of a plain object that holds only primitives, else undefined. */
  function flat(value) {
    if (!isObject(value) || kindOf(value) !== "Object" || Object.getPrototypeOf(value) !== Object.prototype) return;
    const copy = { __proto__: null };
    for (const key of Object.keys(value)) {
      const found = describe(value, key);
      if (!("value" in found) || isObject(found.value)) return;
      copy[key] = found.value;
    }
    return copy;
  }

  /** The glue's text for what has the shape of a host function's result, or of a list of them. */
  function asText(value) {
    const show = lib.glue[Symbol.for("show")];
    if (!show || !isObject(value)) return;
    const isList = kindOf(value) === "Array";
    const lines = [];
    for (let i = 0; i < (isList ? value.length : 1); i++) {
      const record = flat(isList ? describe(value, i)?.value : value);
      if (!record || (lines[i] = show(record)) === undefined) return;
    }
    return lines.length ? lines.join("\n") : undefined;
  }

  function inspect(root) {
    const ancestors = [];
    let left = MAX_VALUES;

    function show(value, indent) {
      left--;
      if (!isObject(value)) return primitive(value);
      if (ancestors.includes(value)) return "[Circular]";
      const kind = kindOf(value);
      if (kind === "Proxy") return "[Proxy]";
      if (ancestors.length > MAX_DEPTH) return `[${className(value) || "Object"}]`;
      ancestors.push(value);
      const text = compound(value, kind, indent);
      ancestors.pop();
      return text;
    }

    function list(count, limit, item) {
      const items = [];
      while (items.length < count && items.length < limit && left > 0) items.push(item(items.length));
      if (items.length < count) items.push(`... ${count - items.length} more`);
      return items;
    }

    function property(object, key, indent) {
      const found = describe(object, key);
      if (found === undefined) return (left--, "<empty>");
      return "value" in found ? show(found.value, indent) : found.get ? "[Getter]" : "[Setter]";
    }

    function compound(value, kind, indent) {
      const inner = indent + "  ";
      const name = className(value);
      const fields = (...also) => {
        const keys = Reflect.ownKeys(value).filter((key) => describe(value, key).enumerable || also.includes(key));
        return list(keys.length, Infinity, (i) => `${label(keys[i])}: ${property(value, keys[i], inner)}`);
      };
      const annotated = (text, items = fields()) => (items.length ? enclose(`${text} {`, items, "}", indent) : text);
      switch (kind) {
        case "Array": {
          const items = list(value.length, Infinity, (i) => property(value, i, inner));
          return enclose(name === "Array" ? "[" : `${name} [`, items, "]", indent);
        }
        case "TypedArray":
          return `${name}(${value.length}) [ ${list(value.length, MAX_BYTES_SHOWN, (i) => value[i]).join(", ")} ]`;
        case "Map":
        case "Set": {
          const entries = [...value];
          const pair = (i) => `${show(entries[i][0], inner)} => ${show(entries[i][1], inner)}`;
          const items = list(entries.length, Infinity, kind === "Map" ? pair : (i) => show(entries[i], inner));
          return enclose(`${name}(${entries.length}) {`, items, "}", indent);
        }
        case "Function": {
          const own = String(peek(value, "name") || "(anonymous)");
          return annotated(/^class\b/.test(sourceOf(value)) ? `[class ${own}]` : `[Function: ${own}]`);
        }
        case "Error": {
          const title = peek(value, "name") === "Error" ? name || "Error" : String(peek(value, "name"));
          const message = String(peek(value, "message"));
          return annotated(message ? `${title}: ${message}` : title, fields("cause", "errors"));
        }
        case "Promise": {
          const [state, result] = settlement(value);
          if (state === "pending") return "Promise { <pending> }";
          return `Promise { ${state === "rejected" ? "<rejected> " : ""}${show(result, inner)} }`;
        }
        case "Date":
          return Number.isNaN(value.getTime()) ? "Invalid Date" : value.toISOString();
        case "ArrayBuffer":
        case "DataView":
          return `${name} { byteLength: ${value.byteLength} }`;
        case "RegExp":
        case "DOMException":
          return String(value);
        case "URL":
        case "URLSearchParams":
          return `${name} { ${stringify(String(value))} }`;
        default:
          return enclose(name && name !== "Object" ? `${name} {` : "{", fields(), "}", indent);
      }
    }

    return show(root, "");
  }

  return { inspect, display: (value) => (typeof value === "string" ? value : (asText(value) ?? inspect(value))) };
};
