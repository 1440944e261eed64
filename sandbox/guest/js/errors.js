// Turns what a cell threw into a kind and a message with the cell's own line numbers.
({ CUT_MARGIN, GUEST_CUT, display, inspect, isObject, kindOf, stackOf }) => {
  const MAX_MESSAGE = 100_000 + CUT_MARGIN;
  const MAX_FRAMES = 8;
  const FILES = "read(path), write(path, text), edit(path, old, new), glob(pattern), grep(pattern)";
  const HINTS = [
    [/^(fs|path|(read|write)File(Sync)?) is not defined$/, `This is not Node. Await these: ${FILES}.`],
    [
      /^(process|__dirname|__filename|child_process|exec|execSync|spawn|spawnSync) is not defined$/,
      "This is not Node. For commands, the folder and the environment, use await sh(command).",
    ],
    [/^Buffer is not defined$/, "This is not Node. Use Uint8Array, TextEncoder, TextDecoder, atob and btoa."],
    [
      /^(require|module|exports|Deno|Bun) is not defined$|^could not load module/,
      `This is not Node: there are no modules. Await these: ${FILES}, sh(command).`,
    ],
    [
      /\b(apply_patch|applyPatch|str_replace|edit_file) is not defined$/,
      "Use await edit(path, old, new), or await write(path, text) for a whole file.",
    ],
    [
      /\b(exec_command|shell_command|run_command|shell|[Bb]ash|exec) is not defined$/,
      "Use await sh(command), which gives {code, stdout, stderr}.",
    ],
    [/\bwrite_stdin is not defined$/, "Start the command with await sh(command), and follow it with await job(id)."],
    [/\b(read_file|write_file|list_dir|readFile|writeFile) is not defined$/, `Await these: ${FILES}.`],
    [/\bview_image is not defined$/, "Use await image(path)."],
    [/\bupdate_plan is not defined$/, "Use await plan(steps)."],
    [/^(text|print) is not defined$/, "To print, use console.log(value), or end the cell with the value."],
    [/^tools\.\S+ is not defined$/, "help() lists the host functions."],
  ];
  Error.stackTraceLimit = 20; // some frames are the prelude's

  function frames(stack, files) {
    const lines = [];
    for (const [, name, file, line] of stack.matchAll(/^\s+at (?:(.*) \()?((?:cell|restored)-\d+):(\d+)/gm)) {
      const place = files.includes(file) ? `line ${line}` : "an earlier cell";
      const frame = name && name !== "<anonymous>" ? `\n    at ${name} (${place})` : `\n    at ${place}`;
      if (frame !== lines.at(-1)) lines.push(frame);
    }
    return lines.slice(0, MAX_FRAMES).join("");
  }

  const clip = (text) => (text.length > MAX_MESSAGE ? text.slice(0, MAX_MESSAGE) + GUEST_CUT.text : text).toWellFormed();

  return {
    clip,
    classify(error, files) {
      if (!isObject(error) || kindOf(error) !== "Error")
        return { kind: "runtime", message: clip(`Uncaught ${display(error)}`) };
      let kind = "runtime";
      // There may have been no memory left for the message.
      if (error instanceof InternalError && /^(out of memory|$)/.test(error.message)) kind = "memory";
      else if (/^(Maximum call stack size exceeded|stack overflow)$/.test(error.message)) kind = "stack";
      let message = clip(inspect(error)) + frames(String(stackOf(error)), files).toWellFormed();
      const hint = error instanceof ReferenceError && HINTS.find(([pattern]) => pattern.test(error.message));
      if (hint) message += `\n${hint[1]}`;
      return { kind, message };
    },
  };
};
