-- Listing jobs, and acting on those that are still as they were listed.

local arguments = require("arguments")
local clock = require("clock")
local fields = require("fields")
local jobs = require("jobs")
local paging = require("paging")
local reply = require("reply")
local spec = require("spec")
local states = require("states")

local DEFAULT_COUNT = 100
-- What a page may cost, in fields. Finding a job costs about as much as JOB_COST of them.
local MOST_FIELDS, JOB_COST = 4200, 5
local DONE, CHANGED, GONE = reply.status("done"), reply.status("changed"), reply.status("gone")

local triage = {}

-- Returns the weight above which a job's body is not read for these fields.
local function check_fields(names)
  local heaviest = jobs.MOST_READ_WHOLE
  for _, name in ipairs(names) do
    if not fields.read[name] then
      reply.refuse("ERR " .. reply.quote(name) .. " is not body, preview or a field of STATSJOB")
    end
    heaviest = name == "body" and math.huge or heaviest
  end
  return heaviest
end

local function check_distinct(names)
  local seen = {}
  for _, name in ipairs(names) do
    if seen[name] then
      reply.refuse("ERR the field " .. reply.quote(name) .. " is given twice")
    end
    seen[name] = true
  end
end

function triage.jobs(tube, args, first, last, command)
  local state = arguments.job_state(args[first], "the state")
  local options = arguments.options(command, args, first + 1, last)
  local names = options.FIELDS or fields.names
  local heaviest = check_fields(names)
  check_distinct(names)
  local affordable = math.floor(MOST_FIELDS / (#names + JOB_COST))
  local count = math.min(options.COUNT or DEFAULT_COUNT, affordable)
  local page, cursor = paging.page(tube, state, options.AFTER, count)
  local maps, bytes = {}, 0
  for i, job in ipairs(page) do
    maps[i] = fields.reply(tube, job, names)
    bytes = bytes + #maps[i] + (job.effort or 0)
      + (job.weight <= heaviest and job.weight * 1024 or 0)
    if bytes > spec.REPLY_BUDGET and i < #page then
      cursor = paging.cursor(job)
      break
    end
  end
  return reply.array({ reply.value(cursor), reply.array(maps) })
end

local function id_of(ref)
  return arguments.id(#ref < 40 and ref:match("^(%d+):%d+$") or ref, "a ref's id")
end

-- A command that applies `change`, which says whether it could, to each job that matches its ref.
local function for_refs(change)
  return function(tube, args, first, last)
    arguments.check_batch(last - first + 1, "refs", spec.MAX_TRIAGE)
    local verdicts = {}
    for i = first, last do
      verdicts[i - first + 1] = id_of(args[i])
    end
    clock.catch_up(tube)
    for i, id in ipairs(verdicts) do
      local job, ref = jobs.load(tube, id), args[first + i - 1]
      local matches = job and (not ref:find(":") or ref == jobs.ref(job))
      verdicts[i] = not job and GONE or matches and change(tube, job) and DONE or CHANGED
    end
    return reply.array(verdicts)
  end
end

triage.requeue = for_refs(states.kick_job)
triage.remove = for_refs(states.discard)

return triage
