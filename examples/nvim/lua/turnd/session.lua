-- The session of the current folder, followed across lost connections.
--
-- Each connection attaches at the last event seen, so none is lost or repeated. Each prompt has a key and is sent
-- again until it is acknowledged, so it runs once.
local rpc = require("turnd.rpc")
local view = require("turnd.view")

local CURSOR_AHEAD = -32014
local FIRST_RETRY_MS, LAST_RETRY_MS = 50, 2000

local M = { requests = {} } -- the `request.opened` events that wait for an answer, oldest first
local session_id, cursor
local request -- makes a request; nil while there is no attached connection
local environment -- the same on every connection: by it the daemon knows whose turn to carry on
local unacknowledged = {}
local unsent = {} -- other requests that wait for a connection; each is sent once
local connecting, may_start, retry_ms = false, false, FIRST_RETRY_MS
local connect

local function complain(failure)
  if failure then
    vim.notify("turnd: " .. failure.message, vim.log.levels.ERROR)
  end
  return failure
end

local function send(turn)
  turn.sessionId = session_id
  request("_turnd/submit", turn, function(failure)
    unacknowledged = vim.tbl_filter(function(other)
      return other ~= turn
    end, unacknowledged)
    complain(failure)
  end)
end

local function on_notification(method, event)
  if method == "_turnd/store_failed" then
    complain(event)
  elseif method == "_turnd/event" and event.sessionId == session_id then
    cursor = event.seq
    if event.type == "request.opened" then
      table.insert(M.requests, event)
      view.open()
    elseif event.type == "request.closed" then
      M.requests = vim.tbl_filter(function(open)
        return open.requestId ~= event.requestId
      end, M.requests)
    elseif event.type == "action.ended" then
      vim.cmd("silent! checktime") -- it may have changed an open file
    end
    view.show(event)
  end
end

local function join(call)
  local opening = { cwd = vim.fn.getcwd(), channel = "nvim", create = not session_id, session = session_id or "nvim" }
  call("_turnd/open", opening, function(failure, opened)
    if failure and session_id then -- it was deleted meanwhile
      session_id, cursor, M.requests = nil, nil, {}
      return join(call)
    elseif complain(failure) then
      connecting = false
      return
    end
    session_id, cursor = opened.session.sessionId, cursor or 0
    call("_turnd/attach", { sessionId = session_id, after = cursor }, function(refusal)
      if refusal and refusal.code == CURSOR_AHEAD then -- a power cut took the last events: start over
        cursor, M.requests = 0, {}
        return join(call)
      end
      connecting = false
      if not complain(refusal) then
        request, may_start, retry_ms = call, true, FIRST_RETRY_MS
        vim.tbl_map(send, unacknowledged)
        while #unsent > 0 do
          table.remove(unsent, 1)()
        end
      end
    end)
  end)
end

--- Any command of the CLI starts the daemon.
local function start_daemon()
  if vim.fn.executable("turnd") == 0 then
    return complain({ message = "the daemon is not running, and `turnd` is not on PATH" })
  end
  vim.fn.jobstart({ "turnd", "metrics" }, {
    stderr_buffered = true,
    on_stderr = function(_, lines)
      complain(lines[1] ~= "" and { message = table.concat(lines, "\n") })
    end,
  })
end

local function on_close()
  local was_stopped = vim.fn.filereadable(rpc.folder() .. "/stopped") == 1
  -- Only a new command undoes `turnd stop`.
  if not request and may_start and (#unacknowledged + #unsent > 0 or not session_id or not was_stopped) then
    may_start = false
    start_daemon()
  end
  request, connecting = nil, true
  vim.defer_fn(connect, retry_ms)
  retry_ms = math.min(2 * retry_ms, LAST_RETRY_MS)
end

function connect()
  connecting, environment = true, environment or vim.fn.environ()
  rpc.connect({
    open = function(call)
      call("initialize", { protocolVersion = 1, _meta = { turnd = { env = environment } } }, function(failure)
        connecting = not complain(failure)
        if connecting then
          join(call)
        end
      end)
    end,
    notification = on_notification,
    close = on_close,
  })
end

function M.follow()
  view.open()
  may_start, retry_ms = true, FIRST_RETRY_MS
  if not (request or connecting) then
    connect()
  end
end

--- Send ACP content blocks. During a turn, they steer it.
function M.submit(prompt)
  local key = vim.fn.sha256(vim.fn.getpid() .. vim.fn.reltimestr(vim.fn.reltime()))
  local turn = { prompt = prompt, key = key, delivery = "steer" }
  table.insert(unacknowledged, turn)
  M.follow()
  if request then
    send(turn)
  end
end

local function when_connected(act)
  if request then
    return act()
  end
  table.insert(unsent, act)
  M.follow()
end

--- Make a request. `done`, if given, gets its result.
function M.call_daemon(method, params, done)
  when_connected(function()
    request(method, params, function(failure, result)
      if not complain(failure) and done then
        done(result)
      end
    end)
  end)
end

--- Make a request about the session.
function M.call(method, params, done)
  when_connected(function()
    M.call_daemon(method, vim.tbl_extend("error", params, { sessionId = session_id }), done)
  end)
end

--- Follow another session from its start. Prompts go there too.
function M.switch(other)
  if other == session_id then
    return view.open()
  end
  M.call("_turnd/detach", {}, function()
    local call = request
    session_id, cursor, M.requests, request, connecting = other, 0, {}, nil, true
    view.clear()
    view.open()
    join(call)
  end)
end

return M
