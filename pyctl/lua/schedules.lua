-- Named schedules, fired by their tube's clock. Lua knows no time zones, so a cron schedule stores
-- its next times, which clients work out. Times and intervals here are in milliseconds.

local context = require("context")
local jobs = require("jobs")
local keys = require("keys")
local reply = require("reply")
local spec = require("spec")
local states = require("states")
local store = require("store")
local tubes = require("tubes")

local call = redis.call

local TIME, WIDTH = ">I6", 6
local MOST_LOW = 10
-- A server that evicts volatile keys is often just over its limit, and has room all the same.
local MEMORY_MARGIN = 1.05

local schedules = {}

local function now()
  return math.floor(context.now / 1000)
end

local function times_left(schedule)
  return #schedule.times / WIDTH
end

local function time_at(schedule, index)
  return (struct.unpack(TIME, schedule.times, (index - 1) * WIDTH + 1))
end

-- The schedule, or nil.
function schedules.load(tube, name)
  local stored = call("HGET", keys.schedules(tube.name), name)
  return stored and cmsgpack.unpack(stored) or nil
end

local function index(key, score, name)
  if score then
    call("ZADD", key, ("%d"):format(score), name)
  else
    call("ZREM", key, name)
  end
end

function schedules.save(tube, schedule)
  if schedule.cron then
    schedule.next = times_left(schedule) > 0 and time_at(schedule, 1) or nil
  end
  if call("HSET", keys.schedules(tube.name), schedule.name, cmsgpack.pack(schedule)) == 1 then
    index(keys.schedule_names(tube.name), 0, schedule.name)
    index(keys.schedule_registry(keys.slot(tube.name)), 0, tube.name)
    tubes.count(tube, "schedules", 1)
  end
  index(keys.schedule_ticks(tube.name), schedule.next, schedule.name)
  tubes.wake_by(tube, schedule.next and schedule.next * 1000 or tubes.NEVER)
end

-- Adds those of the ascending `times` that follow the last it has had, as far as there is room.
-- Returns how many. More are asked for once half of them are used.
function schedules.extend(tube, schedule, times)
  local added, room = {}, spec.MAX_SCHEDULE_TIMES - times_left(schedule)
  for _, time in ipairs(times) do
    if time > schedule.last_time and #added < room then
      added[#added + 1], schedule.last_time = struct.pack(TIME, time), time
    end
  end
  schedule.times = schedule.times .. table.concat(added)
  local half = math.floor(times_left(schedule) / 2)
  index(keys.schedule_refills(tube.name), half > 0 and time_at(schedule, half) or 0, schedule.name)
  schedules.save(tube, schedule)
  return #added
end

-- `schedule` has the definition. Its record of runs, and its place in an unchanged rule, carry on.
function schedules.define(tube, schedule, times)
  local old = schedules.load(tube, schedule.name) or { runs = 0, skipped = 0 }
  schedule.runs, schedule.skipped = old.runs, old.skipped
  schedule.last_run, schedule.last_id = old.last_run, old.last_id
  local same = old.every == schedule.every and old.cron == schedule.cron
    and old.zone == schedule.zone
  tube.alive = tubes.USED
  if schedule.cron then
    schedule.times = same and old.times or ""
    schedule.last_time = same and old.last_time or now()
    schedules.extend(tube, schedule, times)
  else
    schedule.next = same and old.next or now() + schedule.every
    index(keys.schedule_refills(tube.name), nil, schedule.name)
    schedules.save(tube, schedule)
  end
end

local function unlist(tube)
  index(keys.schedule_registry(keys.slot(tube.name)), nil, tube.name)
end

-- Returns 1, or 0 if there was none.
function schedules.remove(tube, name)
  if call("HDEL", keys.schedules(tube.name), name) == 0 then
    return 0
  end
  index(keys.schedule_names(tube.name), nil, name)
  index(keys.schedule_ticks(tube.name), nil, name)
  index(keys.schedule_refills(tube.name), nil, name)
  if tubes.count(tube, "schedules", -1) == 0 then
    unlist(tube)
  end
  return 1
end

function schedules.remove_all(tube)
  local name = tube.name
  call("UNLINK", keys.schedules(name), keys.schedule_names(name), keys.schedule_ticks(name),
    keys.schedule_refills(name))
  unlist(tube)
end

function schedules.note_run(schedule, id)
  schedule.runs, schedule.last_run, schedule.last_id = schedule.runs + 1, now(), id
end

-- The clock runs at maxmemory, so Redis would not stop its puts.
local function is_out_of_memory()
  local info = call("INFO", "memory")
  local limit = tonumber(info:match("\nmaxmemory:(%d+)"))
  local used = info:match("\nused_memory:(%d+)") - info:match("\nmem_not_counted_for_evict:(%d+)")
  return limit > 0 and used > limit * MEMORY_MARGIN
end

local function is_busy(tube, schedule)
  local job = schedule.last_id and jobs.load(tube, schedule.last_id)
  return job and states.of(tube, job) ~= "buried" and (not schedule.overlap or is_out_of_memory())
end

-- Moves on to the first tick after now, so that missed ticks make one run.
local function advance(schedule)
  if schedule.every then
    schedule.next = now() + schedule.every - (now() - schedule.next) % schedule.every
    return
  end
  local passed = 1
  while passed < times_left(schedule) and time_at(schedule, passed + 1) <= now() do
    passed = passed + 1
  end
  schedule.times = schedule.times:sub(passed * WIDTH + 1)
end

local function fire(tube, schedule)
  local was_put, id = false, nil
  if not is_busy(tube, schedule) then
    was_put, id = pcall(store.put, tube, schedule.terms, { schedule.body }, 1, 1)
  end
  if was_put then
    schedules.note_run(schedule, id)
  else
    schedule.skipped = schedule.skipped + 1
  end
  advance(schedule)
  schedules.save(tube, schedule)
end

-- Fires up to `most` schedules. Returns when the next is due.
function schedules.fire_due(tube, most)
  if tubes.rare(tube).schedules == 0 then
    return tubes.NEVER
  end
  local key = keys.schedule_ticks(tube.name)
  for _, name in ipairs(call("ZRANGEBYSCORE", key, "-inf", now(), "LIMIT", 0, most)) do
    fire(tube, schedules.load(tube, name))
  end
  local due = call("ZRANGE", key, 0, 0, "WITHSCORES")[2]
  return due and due * 1000 or tubes.NEVER
end

-- Name, rule, zone and last time, in seconds, of some schedules that need more times.
function schedules.running_low(tube)
  if tubes.rare(tube).schedules == 0 then
    return {}
  end
  local key = keys.schedule_refills(tube.name)
  local low = call("ZRANGEBYSCORE", key, "-inf", now(), "LIMIT", 0, MOST_LOW)
  for i, name in ipairs(low) do
    local schedule = schedules.load(tube, name)
    low[i] = { name, schedule.cron, schedule.zone, math.floor(schedule.last_time / 1000) }
    -- It goes to the back, so that rules that nobody can extend do not keep the others waiting.
    index(key, now(), name)
  end
  return low
end

-- Up to `most` names after this one, or from the start.
function schedules.names(tube, after, most)
  local start = after and "(" .. after or "-"
  return call("ZRANGEBYLEX", keys.schedule_names(tube.name), start, "+", "LIMIT", 0, most)
end

function schedules.describe(tube, schedule)
  local job = store.job_of(schedule.terms)
  return {
    "name", schedule.name,
    "tube", tube.name,
    "body", schedule.body,
    "every", reply.seconds(schedule.every),
    "cron", schedule.cron or false,
    "zone", schedule.zone or false,
    "overlap", schedule.overlap and 1 or 0,
    "source", schedule.source or false,
    "pri", job.priority,
    "ttr", reply.seconds(job.ttr),
    "retries", job.retries,
    "backoff", reply.seconds(job.backoff),
    "expires", reply.seconds(job.expires),
    "keep", reply.seconds(job.keep),
    "next-at-ms", schedule.next or false,
    "last-at-ms", schedule.last_run or false,
    "last-id", schedule.last_id or false,
    "runs", schedule.runs,
    "skipped", schedule.skipped,
    "times-left", schedule.cron and times_left(schedule) or false,
  }
end

return schedules
