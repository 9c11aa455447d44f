-- Opens a file, applies the preferred fix and saves. Prints, as JSON, what Neovim has shown on the way.
dofile(arg[1])
vim.cmd("filetype on")
vim.cmd.edit(arg[2])

local function wait_for(what, condition)
  assert(vim.wait(120000, condition, 50), "Neovim never had " .. what)
end

local function hints()
  return vim.lsp.inlay_hint.get({ bufnr = 0 })
end

wait_for("a diagnostic and a hint", function()
  return #vim.diagnostic.get(0) > 0 and #hints() > 0
end)
local shown = { diagnostics = {}, hints = {} }
for _, own in ipairs(vim.diagnostic.get(0)) do
  local text = vim.api.nvim_buf_get_text(0, own.lnum, own.col, own.end_lnum, own.end_col, {})[1]
  table.insert(shown.diagnostics, { text, own.code })
  vim.api.nvim_win_set_cursor(0, { own.lnum + 1, own.col })
end
for _, own in ipairs(hints()) do
  local at = own.inlay_hint.position
  local before = vim.api.nvim_buf_get_text(0, at.line, 0, at.line, at.character, {})[1]
  table.insert(shown.hints, vim.trim(before) .. own.inlay_hint.label)
end

vim.lsp.buf.code_action({
  apply = true,
  filter = function(action)
    return action.isPreferred
  end,
})
wait_for("the fix", function()
  return vim.bo.modified and #vim.diagnostic.get(0) == 0
end)
vim.cmd("silent write")
io.stdout:write(vim.json.encode(shown))
