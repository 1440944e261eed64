-- JSON-RPC over turnd's Unix socket: one JSON message a line. Every callback runs on Neovim's main loop.
local uv = vim.uv or vim.loop
local M = {}

--- The folder of the socket, by the same rules as the daemon.
function M.folder()
  local function absolute(name)
    local value = vim.env[name]
    return value and value:sub(1, 1) == "/" and value
  end
  if (vim.env.TURND_HOME or "") ~= "" then
    return vim.env.TURND_HOME
  end
  return (absolute("XDG_RUNTIME_DIR") or absolute("XDG_STATE_HOME") or uv.os_homedir() .. "/.local/state") .. "/turnd"
end

--- Connect. `on.open(request)` gets the function that makes requests, `on.notification(method, params)` what the
--- daemon sends unasked, and `on.close()` is called once, when the connection fails or ends.
function M.connect(on)
  local pipe, waiting, last_id, partial = uv.new_pipe(false), {}, 0, {}

  local function request(method, params, done)
    last_id = last_id + 1
    waiting[last_id] = done
    pipe:write(vim.json.encode({ jsonrpc = "2.0", id = last_id, method = method, params = params }) .. "\n")
  end

  local function dispatch(message)
    if message.method then
      return on.notification(message.method, message.params)
    end
    -- A null id means that the daemon could not read a request, most likely the last.
    local id = message.id or last_id
    local done = waiting[id]
    waiting[id] = nil
    if done then
      done(message.error, message.result)
    end
  end

  local function close()
    if not pipe:is_closing() then
      pipe:close()
      on.close()
    end
  end

  local function receive(_, data)
    if not data then
      return close()
    end
    local pieces = vim.split(data, "\n", { plain = true })
    for index, piece in ipairs(pieces) do
      table.insert(partial, piece)
      if index < #pieces then
        local line = table.concat(partial)
        partial = {}
        dispatch(vim.json.decode(line, { luanil = { object = true } }))
      end
    end
  end

  pipe:connect(M.folder() .. "/turnd.sock", vim.schedule_wrap(function(failure)
    if failure then
      return close()
    end
    pipe:read_start(vim.schedule_wrap(receive))
    on.open(request)
  end))
end

return M
