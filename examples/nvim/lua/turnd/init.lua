-- What the commands do.
local session = require("turnd.session")
local M = { open = session.follow, changes = require("turnd.changes") }

--- Ask about lines `first` to `last` of the current buffer, as they are now, saved or not.
function M.ask(question, first, last)
  local prompt = { { type = "text", text = question } }
  if vim.bo.buftype == "" then
    local text = table.concat(vim.api.nvim_buf_get_lines(0, first - 1, last, true), "\n")
    local uri = ("%s#L%d-L%d"):format(vim.uri_from_bufnr(0), first, last)
    table.insert(prompt, { type = "resource", resource = { uri = uri, text = text } })
  end
  session.submit(prompt)
end

--- Answer the one request that is open. With several, the user picks, so that none is answered unseen.
function M.answer(answer, reason)
  local function send(request)
    if request then
      session.call("_turnd/answer", { requestId = request.requestId, answer = answer, reason = reason })
    end
  end
  local is_approval = answer == "allow_once" or answer == "allow_always" or answer == "allow_project"
  local fitting = vim.tbl_filter(function(request)
    return reason ~= nil or (request.action ~= nil) == is_approval
  end, session.requests)
  if #fitting == 0 then
    vim.notify("turnd: nothing is waiting for that", vim.log.levels.WARN)
  elseif #fitting == 1 then
    send(fitting[1])
  else
    local function subject(request)
      return request.action and request.action.title or request.question
    end
    vim.ui.select(fitting, { prompt = "Which request?", format_item = subject }, send)
  end
end

--- List what needs the user in every folder, and follow the session that they pick.
function M.inbox()
  local function describe(item)
    local detail = item.question or item.error or (#item.files .. " file(s) changed")
    local name = item.name or item.title or item.sessionId:sub(1, 8)
    local line = ("%s  %s  %s: %s"):format(item.state, vim.fn.fnamemodify(item.workspace, ":~"), name, detail)
    return (line:gsub("%c+", " "))
  end
  session.call_daemon("_turnd/inbox", { busy = false }, function(inbox)
    if #inbox.items == 0 then
      return vim.notify("turnd: nothing needs you")
    end
    vim.ui.select(inbox.items, { prompt = "Follow which session?", format_item = describe }, function(item)
      if item then
        session.switch(item.sessionId)
      end
    end)
  end)
end

function M.cancel()
  session.call("_turnd/cancel", {})
end

return M
