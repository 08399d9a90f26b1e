-- The rows that one call gives a query: a list of values for each column, with false for nil.

local keys = require("keys")
local spec = require("spec")

-- Replies give these as text if they have decimals, but a query must compare and add them.
local DURATIONS = {}
for name in ("delay ttr backoff keep expires every pause per ttl"):gmatch("%a+") do
  DURATIONS[name] = true
end

local sheets = {}

-- `room` counts down the rows that may still be added.
function sheets.new(columns, most)
  local lists = {}
  for i = 1, #columns do
    lists[i] = {}
  end
  return { columns = columns, lists = lists, size = 0, room = most, bytes = 0 }
end

-- The names in a description, which alternates names and values.
function sheets.names(description)
  local names = {}
  for i = 1, math.huge, 2 do
    if not description[i] then
      return names
    end
    names[#names + 1] = description[i]
  end
end

-- Where each column's value is in a description that goes on with the reader's extras.
function sheets.places(reader, columns)
  local known, places = {}, {}
  for i, name in ipairs(reader.defaults) do
    known[name] = 2 * i
  end
  for i, name in ipairs(reader.extras) do
    known[name] = 2 * (#reader.defaults + i)
  end
  for i, column in ipairs(columns) do
    places[i] = known[column]
  end
  return places
end

function sheets.add(sheet, source, places)
  local lists, row = sheet.lists, sheet.size + 1
  for i = 1, #places do
    lists[i][row] = source[places[i]] or false
  end
  sheet.size, sheet.room = row, sheet.room - 1
end

-- Counts bytes that were read. Returns whether the sheet is full.
function sheets.charge(sheet, bytes)
  sheet.bytes = sheet.bytes + bytes
  if sheet.bytes > spec.REPLY_BUDGET then
    sheet.room = 0
  end
  return sheet.room <= 0
end

-- Cursors sort in the order of reading: `#` comes before any character of a name.
function sheets.cursor_stem(name)
  return ("%05d#%s#"):format(keys.slot(name), name)
end

function sheets.finish(sheet)
  for i, list in ipairs(sheet.lists) do
    for row = 1, DURATIONS[sheet.columns[i]] and sheet.size or 0 do
      list[row] = list[row] and tonumber(list[row])
    end
  end
  return sheet.lists
end

return sheets
