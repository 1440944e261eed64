// Names every built-in object by its path from a root, so that a snapshot can refer to one rather than copy it.
({ describe, isObject, proxies, tools, TypedArray }) => {
  const { getPrototypeOf } = Object;
  const roots = {
    globalThis,
    tools,
    TypedArray,
    AsyncFunction: getPrototypeOf(async () => {}),
    GeneratorFunction: getPrototypeOf(function* () {}),
    AsyncGeneratorFunction: getPrototypeOf(async function* () {}),
  };
  const pathOf = new Map();
  const builtinAt = new Map();

  function add(value, path) {
    if ((!isObject(value) && typeof value !== "symbol") || pathOf.has(value)) return;
    pathOf.set(value, path);
    builtinAt.set(path, value);
  }

  for (const [name, root] of Object.entries(roots)) add(root, name);
  for (const [object, path] of pathOf) {
    if (!isObject(object) || proxies.has(object)) continue;
    for (const key of Object.getOwnPropertyNames(object)) {
      add(describe(object, key).value, object === globalThis ? key : `${path}.${key}`);
    }
  }
  return { builtinAt, pathOf, SNAPSHOT_VERSION: 2 };
};
