-- Showing what the session has changed, and taking it back.
local session = require("turnd.session")
local view = require("turnd.view")
local M = {}

--- What takes the result of a method that lists changed files under `field`.
local function report(field, verb)
  return function(result)
    local lines = vim.tbl_map(function(path)
      return verb .. " " .. vim.fn.fnamemodify(path, ":~:.")
    end, result[field])
    vim.list_extend(lines, result.notes or {})
    view.open()
    view.paragraph("> " .. (#lines > 0 and table.concat(lines, "\n> ") or "no file was changed"))
    vim.cmd("silent! checktime")
  end
end

function M.diff(turn)
  session.call("_turnd/diff", { turn = turn }, function(shown)
    local text = table.concat(vim.list_extend(shown.notes, { shown.patch }), "\n")
    if text == "" then
      return vim.notify("turnd: no file was changed")
    end
    vim.cmd("botright new")
    vim.api.nvim_buf_set_lines(0, 0, -1, true, vim.split((text:gsub("\n$", "")), "\n", { plain = true }))
    vim.cmd("setlocal buftype=nofile bufhidden=wipe noswapfile nomodifiable filetype=diff")
  end)
end

function M.undo(force)
  session.call("_turnd/undo", { force = force }, report("reverted", "reverted"))
end

function M.redo(force)
  session.call("_turnd/redo", { force = force }, report("restored", "restored"))
end

function M.merge(markers)
  session.call("_turnd/merge", { markers = markers }, report("merged", "merged"))
end

function M.rewind(force)
  local function describe(turn)
    return turn.summary
  end
  session.call("_turnd/turns", {}, function(listed)
    vim.ui.select(listed.turns, { prompt = "Go back to before which turn?", format_item = describe }, function(turn)
      if turn then
        session.call("_turnd/rewind", { to = turn.number, force = force }, report("files", "reverted"))
      end
    end)
  end)
end

return M
