-- A Quarto filter for exported cells: `exports` is shown and `export` is folded, each under the
-- names that it defines. The cells that only name the module or import are left out.

local function defined_names(code)
  local names = {}
  for line in code:gmatch("[^\n]+") do
    table.insert(names, line:match("^def ([%w_]+)") or line:match("^class ([%w_]+)")
      or line:match("^([%a_][%w_, ]*)[^=(]* = "))
  end
  return table.concat(names, ", ")
end

function Div(cell)
  local is = cell.attributes
  if is.default_exp then return {} end
  if not (is.export or is.exports) then return nil end
  local names = ""
  cell = cell:walk({
    CodeBlock = function(block)
      names = defined_names(block.text)
      block.attributes["code-fold"] = is.exports and "show" or "true"
      block.attributes["code-summary"] = "`" .. names .. "`"
      return block
    end,
  })
  return names ~= "" and cell or {}
end

-- Quarto loads jQuery and RequireJS from the web for any page with HTML output. None needs them.
function RawBlock(block)
  block.text = block.text
    :gsub('<script src="https://cdn%.jsdelivr%.net[^>]*></script>', "")
    :gsub("<script[^>]*>define%('jquery'.-</script>", "")
  return block
end

-- Equations that stand side by side are cut apart at \qquad, so that they can wrap.
function Math(math)
  if math.mathtype ~= "DisplayMath" then return nil end
  local text = math.text:find("\\begin") and math.text or math.text:gsub("\\qquad", "\0")
  local pieces = pandoc.List()
  for piece in text:gmatch("[^\0]+") do
    pieces:insert(pandoc.Math("DisplayMath", piece))
  end
  return pandoc.Span(pieces, { class = "equations" })
end

local function text_of(cell) return pandoc.utils.stringify(cell.contents) end

-- On a narrow screen a table of sentences stacks, each cell under its column's name, and a table of
-- numbers scrolls.
function Table(tbl)
  local names, longest = tbl.head.rows[1] and tbl.head.rows[1].cells:map(text_of) or {}, 0
  for _, body in ipairs(tbl.bodies) do
    for _, row in ipairs(body.body) do
      for i, cell in ipairs(row.cells) do
        longest = math.max(longest, #text_of(cell))
        local name = names[i + #tbl.colspecs - #row.cells] or ""
        -- In a span, since Quarto drops the attributes of cells in a table that has a link.
        if i > 1 and name ~= "" then
          cell.contents:insert(1, pandoc.Plain(pandoc.Span({}, { ["data-name"] = name })))
        end
      end
    end
  end
  -- The browser chooses widths better than Pandoc does.
  tbl.colspecs = tbl.colspecs:map(function(column) return { column[1] } end)
  return pandoc.Div(tbl, { class = longest > 32 and "scrolls stacks" or "scrolls" })
end
