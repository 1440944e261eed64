// Keeps the saved text of large variables, so that a save need not read those that no cell can have changed.
//
// A block is a stretch of a snapshot's heap that no reference enters or leaves, with the variables that own it.
// Code can change a block only by naming one of its variables, or one of a block whose functions do that in turn.
// Where that may not hold, no text is used again: see WILD and `builtinsHoldUserObjects`.
({ describe, hostNames, isObject, pathOf }) => {
  const FEWEST_NODES = 500; // fewer are read in a few milliseconds
  const WORD = /[\p{ID_Continue}$\u200c\u200d]+|\\u/gu;
  const WILD = ["globalThis", "this", "eval", "Function", "constructor", "\\u"]; // they reach what they do not name

  let blocks = []; // of the last save, if it had a large one
  let cells = []; // that have run since
  let keptBytes = 0;

  const { getPrototypeOf } = Object;
  const provided = getPrototypeOf(globalThis);
  const iterators = [[], "", new Map(), new Set()].map((each) => getPrototypeOf(each[Symbol.iterator]()));

  /** What built-in objects refer to, apart from each other and the variables. */
  function heldByBuiltins() {
    const held = [Error.prepareStackTrace];
    for (const object of [provided, ...iterators, ...pathOf.keys(), ...hostNames.keys()].filter(isObject)) {
      held.push(getPrototypeOf(object));
      for (const key of object === globalThis ? [] : Reflect.ownKeys(object)) {
        const { value, get, set } = describe(object, key);
        held.push(value ?? get, set);
      }
    }
    return held.filter((it) => isObject(it) && !pathOf.has(it) && !hostNames.has(it) && it !== provided.args);
  }
  const original = new Set(heldByBuiltins());
  const builtinsHoldUserObjects = () => heldByBuiltins().some((value) => !original.has(value));

  /** The blocks that the cells may have changed. */
  function reached() {
    const blockOf = new Map(blocks.flatMap((block) => block.variables.map(({ name }) => [name, block])));
    const [found, code] = [new Set(), new Set(["args", ...cells])];
    // Each cell's arguments replace a variable named `args`.
    for (const text of code) {
      const words = new Set(text.match(WORD));
      if (WILD.some((word) => words.has(word))) return new Set(blocks);
      for (const block of [...words].map((word) => blockOf.get(word))) {
        if (!block || found.has(block)) continue;
        found.add(block);
        for (const variable of block.variables) for (const source of variable.code) code.add(source);
      }
    }
    return found;
  }

  /** Join each variable to those from the first that it refers into. One without a node stands alone. */
  function inBlocks(variables) {
    const withNodes = variables.filter(({ id }) => id !== undefined);
    const firsts = []; // the index of each block's first variable
    withNodes.forEach(({ lowest }, index) => {
      firsts.push(index);
      while (withNodes[firsts.at(-1)].start > lowest) firsts.pop();
    });
    const joined = firsts.map((first, index) => {
      const members = withNodes.slice(first, firsts[index + 1]);
      const bytes = members.reduce((sum, { bytes }) => sum + bytes, 0);
      return { variables: members, start: members[0].start, end: members.at(-1).end, bytes };
    });
    return [...joined, ...variables.filter(({ id }) => id === undefined).map((each) => ({ variables: [each] }))];
  }

  const isLarge = (block) => block.end - block.start >= FEWEST_NODES;
  const withoutText = ({ variables }) => ({ variables: variables.map(({ name, code }) => ({ name, code })) });

  return {
    UNKNOWN_CODE: WILD[0],
    /** The bytes, at most, that kept text takes. It is not the user's, so it does not count against their limit. */
    keptBytes: () => keptBytes,
    noteCell: (json) => void cells.push(JSON.parse(json) ?? WILD[0]),
    /** The blocks whose text still holds. Their ids count from `start`. */
    unchangedBlocks() {
      if (!blocks.length || builtinsHoldUserObjects()) return [];
      const changed = reached();
      return blocks.filter((block) => isLarge(block) && !changed.has(block));
    },
    /**
     * After a whole save: the blocks that it used again, and the variables that it read. Each of those has the ids
     * from `start` to `end`, refers to none below `lowest`, and holds or may hold the functions in `code`.
     */
    keep(reused, variables, nodes) {
      blocks = [];
      cells = [];
      keptBytes = 0;
      if (!reused.length && (nodes < FEWEST_NODES || builtinsHoldUserObjects())) return;
      // A registry's callback runs unasked.
      if (variables.some(({ lost }) => lost === "a FinalizationRegistry")) return;
      const all = [...reused, ...inBlocks(variables).map((block) => (isLarge(block) ? block : withoutText(block)))];
      for (const block of all) keptBytes += 2 * (block.bytes ?? 0);
      if (keptBytes) blocks = all;
    },
  };
};
