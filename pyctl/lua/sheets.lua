-- The rows that one call gives a query: their values in one flat list, with false for nil.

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
  return { columns = columns, values = {}, size = 0, room = most, bytes = 0 }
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
  local values, size = sheet.values, sheet.size
  for i = 1, #places do
    values[size + i] = source[places[i]] or false
  end
  sheet.size, sheet.room = size + #places, sheet.room - 1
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
  local values = sheet.values
  for column, name in ipairs(sheet.columns) do
    for i = column, DURATIONS[name] and sheet.size or 0, #sheet.columns do
      values[i] = values[i] and tonumber(values[i])
    end
  end
  return values
end

return sheets
