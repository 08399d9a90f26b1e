-- The readers JOBS and FAILURES. See readers.lua.

local fields = require("fields")
local jobs = require("jobs")
local paging = require("paging")
local sheets = require("sheets")
local tubes = require("tubes")

local reader = { defaults = fields.names, extras = { "body", "preview", "cursor" } }

local function cursor(tube, job)
  return ("%s%016d-%016d"):format(sheets.cursor_stem(tube.name), job.order, job.id)
end

function reader.open(request)
  local reads, state = {}, request.state
  for i, column in ipairs(request.columns) do
    reads[i] = fields.read[column] or cursor
  end
  local width, heaviest = #reads, request.wants.body and math.huge or jobs.MOST_READ_WHOLE
  return function(sheet, name, position)
    local tube, values = tubes.open(name), sheet.values
    local page, onward = paging.page(tube, state, position, sheet.room)
    for _, job in ipairs(page) do
      for i = 1, width do
        values[sheet.size + i] = reads[i](tube, job) or false
      end
      sheet.size, sheet.room = sheet.size + width, sheet.room - 1
      if sheets.charge(sheet, job.weight <= heaviest and job.weight * 1024 or 0) then
        return paging.cursor(job)
      end
    end
    return onward
  end
end

return reader
