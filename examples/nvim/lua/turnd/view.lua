-- The split that shows a session's events.
local M = {}
local buffer

local function ensure_buffer()
  if not (buffer and vim.api.nvim_buf_is_loaded(buffer)) then
    if buffer and vim.api.nvim_buf_is_valid(buffer) then
      vim.api.nvim_buf_delete(buffer, { force = true })
    end
    buffer = vim.api.nvim_create_buf(false, true)
    vim.api.nvim_buf_set_name(buffer, "turnd://session")
    vim.bo[buffer].filetype = "markdown"
    vim.bo[buffer].undolevels = -1
  end
  return buffer
end

--- Show the split, leaving the cursor where it is.
function M.open()
  if vim.fn.bufwinid(ensure_buffer()) == -1 then
    local current = vim.api.nvim_get_current_win()
    vim.cmd("botright vertical sbuffer " .. buffer)
    vim.cmd("setlocal wrap linebreak conceallevel=0")
    vim.api.nvim_set_current_win(current)
  end
end

function M.clear()
  vim.api.nvim_buf_set_lines(ensure_buffer(), 0, -1, true, {})
end

local function last_line()
  return vim.api.nvim_buf_get_lines(ensure_buffer(), -2, -1, true)[1]
end

local function append(text)
  local lines = vim.split(last_line() .. text, "\n", { plain = true })
  local count = vim.api.nvim_buf_line_count(buffer)
  local following = vim.tbl_filter(function(window)
    return vim.api.nvim_win_get_cursor(window)[1] == count
  end, vim.fn.win_findbuf(buffer))
  vim.api.nvim_buf_set_lines(buffer, -2, -1, true, lines)
  for _, window in ipairs(following) do
    vim.api.nvim_win_set_cursor(window, { count + #lines - 1, 0 })
  end
end

function M.paragraph(text)
  append((last_line() == "" and "" or "\n\n") .. text .. "\n\n")
end

local function indented(text)
  return "    " .. text:gsub("\n$", ""):gsub("\n", "\n    ")
end

local function describe(request)
  local action = request.action
  if not action then
    local choices = request.choices and "\n\n" .. indented(table.concat(request.choices, "\n")) or ""
    return request.question .. choices .. "\n\n:TurndAnswer TEXT, or :TurndDeny"
  end
  local parts = { "Allow this?", indented(action.title) }
  if action.diff then
    local diff = (vim.text and vim.text.diff or vim.diff)(action.diff.oldText or "", action.diff.newText, { ctxlen = 3 })
    table.insert(parts, indented(diff))
  elseif action.path then
    table.insert(parts, "in " .. action.path)
  end
  vim.list_extend(parts, { request.reason })
  table.insert(parts, ":TurndApprove, or :TurndDeny")
  if request.rules then
    local always = ":TurndApprove! allows %s in this session, and :TurndApproveProject in this project"
    table.insert(parts, always:format(table.concat(request.rules, ", ")))
  end
  return table.concat(parts, "\n\n")
end

function M.show(event)
  if event.type == "text" then
    append(event.text)
  elseif event.type == "turn.queued" or event.type == "turn.steered" then
    M.paragraph("## " .. (event.prompt and event.prompt[1].text or event.code or "(an attachment)"))
  elseif event.type == "action.started" then
    local task = event.action.task and "[" .. event.action.task .. "] " or ""
    M.paragraph("- " .. task .. event.action.title:match("[^\n]*"))
  elseif event.type == "turn.waiting" and event.on ~= "person" then
    local till = event["until"] and os.date(" until %H:%M:%S", math.floor(event["until"])) or ""
    M.paragraph("> waiting (" .. event.on:gsub("_", " ") .. ")" .. till)
  elseif event.type == "rewound" then
    M.paragraph("> rewound to before turn " .. event.turn)
  elseif event.type == "request.opened" then
    M.paragraph(describe(event))
  elseif event.type == "request.closed" then
    M.paragraph("> " .. (event.answer or "withdrawn"))
  elseif event.type == "notice" then
    M.paragraph("> " .. event.text)
  elseif event.type == "turn.ended" then
    local files = event.files and (", %d file(s) changed"):format(#event.files) or ""
    local cost = event.usage and event.usage.cost and (", $%.4f"):format(event.usage.cost) or ""
    M.paragraph("> " .. event.status .. files .. cost .. (event.error and ": " .. event.error.message or ""))
  end
end

return M
