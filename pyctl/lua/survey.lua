-- What the module reads about a whole slot: its tubes, and the tube of an id.

local arguments = require("arguments")
local blocks = require("blocks")
local inspect = require("inspect")
local jobs = require("jobs")
local keys = require("keys")
local reply = require("reply")
local spec = require("spec")
local tubes = require("tubes")

local PAGE = 50
local ROW = ">I4c0I7BI7B" .. ("I7"):rep(#spec.counters)

local survey = {}

local function guarded(entry)
  return function(...)
    local done, result = pcall(entry, ...)
    if done then
      return result
    end
    return redis.error_reply(reply.explain(result))
  end
end

-- The registry keys of args[2] slots from args[1] on, joined. The module looks which exist, and
-- declares one as the key of the calls below.
function survey.registries(_, args)
  local names = {}
  for i = 1, tonumber(args[2]) do
    names[i] = keys.registry(args[1] + i - 1)
  end
  return table.concat(names)
end

-- The slot's tubes after the name args[1], led by the name to go on from, if more may follow.
-- Each has its name, when it is due, whether it exists or is only being freed, its number of jobs
-- and its counters.
survey.page = guarded(function(registry, args)
  local after = args[1] == "" and "-" or "(" .. args[1]
  local rows = redis.call("ZRANGEBYLEX", registry[1], after, "+", "LIMIT", "0", PAGE)
  local last = rows[PAGE] or ""
  for i, name in ipairs(rows) do
    local tube = tubes.open(name)
    rows[i] = struct.pack(ROW, #name, name, tube.due, tube.alive, tubes.jobs(tube),
      #spec.counters, inspect.counters(tube))
  end
  return struct.pack(">I4c0c0", #last, last, table.concat(rows))
end)

-- The name of the tube that holds the job args[1], or nil.
survey.find = guarded(function(_, args)
  local id = arguments.id(args[1], "id")
  local directory = keys.directory(math.floor(id / spec.IDS_PER_SLOT))
  local name = redis.call("HGET", directory, blocks.number(id))
  return name and jobs.load(tubes.open(name), id) and name
end)

return survey
