-- The commands that only read: PEEK, STATSJOB and STATSTUBE.

local arguments = require("arguments")
local blocks = require("blocks")
local context = require("context")
local holds = require("holds")
local jobs = require("jobs")
local keys = require("keys")
local ready = require("ready")
local reply = require("reply")
local runs = require("runs")
local spec = require("spec")
local states = require("states")
local tubes = require("tubes")

local value, duration = reply.value, reply.duration

local inspect = {}

local function peeked_id(tube, word)
  local state = word:sub(1, 8):lower()
  if state == "ready" then
    return tube.ready > 0 and ready.next(tube)
  elseif state == "delayed" or state == "buried" then
    return (select(2, runs.peek(keys[state](tube.name))))
  elseif not word:find("^%d") then
    reply.refuse("ERR PEEK takes an id, READY, DELAYED or BURIED, not " .. reply.quote(word))
  end
  return arguments.id(word, "id")
end

function inspect.peek(tube, args, first)
  local id = peeked_id(tube, args[first])
  local job = id and jobs.load(tube, id)
  if not job then
    return reply.NIL
  end
  local apart = job.weight > 0 and jobs.fetch(blocks.key(tube, id), id, 1, job.weight)[1]
  return reply.array({ value(id), reply.body(apart or job.inline) })
end

local function whole(microseconds, unit)
  return value(math.floor(math.max(microseconds, 0) / unit))
end

local function nonempty(text)
  return value(text ~= "" and text)
end

function inspect.statsjob(tube, args, first)
  local job = jobs.require(tube, arguments.id(args[first], "id"))
  local state = states.of(tube, job)
  local hold = state == "reserved" and holds.find(tube, job.id) or {}
  local left = (hold.deadline or state == "delayed" and jobs.due(job) or 0) - context.now
  local failure = jobs.last_failure(tube, job) or {}
  return reply.map({
    "id", value(job.id),
    "tube", value(tube.name),
    "state", value(state),
    "pri", value(job.priority),
    "age", whole(context.now - job.created, 1e6),
    "delay", duration(job.delay),
    "ttr", duration(job.ttr),
    "time-left", whole(left, 1e6),
    "file", value(0),
    "reserves", value(job.reserves + (hold.lease and 1 or 0)),
    "timeouts", value(job.timeouts),
    "releases", value(job.releases),
    "buries", value(job.buries),
    "kicks", value(job.kicks),
    "created-at-ms", whole(job.created, 1e3),
    "time-left-ms", whole(left, 1e3),
    "attempt", value(job.attempt),
    "retries", value(job.retries),
    "backoff", duration(job.backoff),
    "unique", value(job.unique),
    "worker", nonempty(hold.worker),
    "failures", value(job.failures),
    "exception", value(failure.exception),
    "error", value(failure.error),
    "backtrace", value(failure.backtrace),
    "failed-at-ms", failure.at and whole(failure.at, 1e3) or reply.NIL,
    "failed-attempt", value(failure.attempt),
    "failed-worker", nonempty(failure.worker),
  })
end

-- In the order of spec.counters.
function inspect.counters(tube)
  local rare = tubes.rare(tube)
  return tube.urgent, tube.ready, tube.reserved, rare.delayed, rare.buried,
    tube.total, tube.deleted, rare.pauses, rare.timeouts, rare.failures,
    tube.deleted - rare.discarded, rare.expirations
end

function inspect.statstube(tube)
  if tube.alive == 0 and context.waiters == 0 then
    reply.refuse("NOTFOUND no tube " .. reply.quote(tube.name))
  end
  local paused = tube.paused_until > context.now
  local timed = paused and tube.paused_until < tubes.NEVER
  local fields = {
    "name", value(tube.name),
    "current-using", value(0),
    "current-watching", value(context.waiters),
    "current-waiting", value(context.waiters),
    "paused", value(paused and 1 or 0),
    "pause", duration(timed and tubes.rare(tube).pause or 0),
    "pause-time-left", whole(timed and tube.paused_until - context.now or 0, 1e6),
  }
  for i, count in ipairs({ inspect.counters(tube) }) do
    fields[#fields + 1] = spec.counters[i]
    fields[#fields + 1] = value(count)
  end
  return reply.map(fields)
end

return inspect
