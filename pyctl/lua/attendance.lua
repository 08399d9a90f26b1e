-- Who is at work on a tube. The jobs of an attendee that falls silent or leaves come back at once.

local context = require("context")
local holds = require("holds")
local jobs = require("jobs")
local keys = require("keys")
local tubes = require("tubes")

local call = redis.call

-- An attendee adds its entry's value of each to the tube's counter of that name.
local SUMS = { "attendees", "workers", "using", "watching", "waiting" }
-- A clock that comes this late was stopped, and then nobody could attend.
local STOPPED_AFTER = 500000

local attendance = {}

local function entry_of(tube, worker)
  local stored = call("HGET", keys.attendees(tube.name), worker)
  return stored and cmsgpack.unpack(stored)
end

local function tally(tube, entry, sign)
  for _, name in ipairs(SUMS) do
    tubes.count(tube, name, sign * entry[name])
  end
  if tube.alive ~= tubes.USED then
    tube.alive = tubes.rare(tube).attendees > 0 and tubes.ATTENDED or 0
  end
end

local function save(tube, worker, entry)
  call("HSET", keys.attendees(tube.name), worker, cmsgpack.pack(entry))
end

local function was_away(entry, deadline)
  return entry.run ~= context.run or context.now - deadline > STOPPED_AFTER
end

local function renew(tube, worker, entry)
  local deadline = context.now + entry.ttl * 1000
  save(tube, worker, entry)
  call("ZADD", keys.attendance(tube.name), ("%d"):format(deadline), worker)
  tubes.wake_by(tube, deadline)
end

-- `using`, `watching` and `waiting` are nil for an attendee that is itself the consumer.
function attendance.attend(tube, worker, ttl, using, watching, waiting)
  local before = entry_of(tube, worker)
  if before then
    tally(tube, before, -1)
  end
  local entry = {
    ttl = ttl,
    run = context.run,
    grace = before and before.grace,
    attendees = 1,
    workers = (watching or using and 0 or 1) > 0 and 1 or 0,
    using = using or 0,
    watching = watching or 0,
    waiting = waiting or 0,
  }
  tally(tube, entry, 1)
  renew(tube, worker, entry)
end

function attendance.leave(tube, worker, exception, message)
  local entry = entry_of(tube, worker)
  if entry then
    tally(tube, entry, -1)
    call("HDEL", keys.attendees(tube.name), worker)
    call("ZREM", keys.attendance(tube.name), worker)
  end
  if tube.reserved > 0 then
    local loss = { at = context.now, exception = exception or "WorkerLost", error = message }
    call("HSET", keys.lost(tube.name), worker, cmsgpack.pack(loss))
    tubes.rare(tube).reviewing = 1
    holds.review_all(tube)
  end
end

-- Deals with an attendee whose time is up. Returns when the next one's is.
function attendance.expire(tube)
  if tubes.rare(tube).attendees == 0 then
    return tubes.NEVER
  end
  local worker, deadline = unpack(call("ZRANGE", keys.attendance(tube.name), 0, 0, "WITHSCORES"))
  deadline = tonumber(deadline)
  if deadline > context.now then
    return deadline
  end
  local entry = entry_of(tube, worker)
  if was_away(entry, deadline) and not entry.excused then
    entry.excused = true
    renew(tube, worker, entry)
  else
    attendance.leave(tube, worker, nil, "its worker fell silent")
  end
  return context.now
end

-- A later deadline for a lease that ran out while its attendee could not reach us to renew it, or
-- nil. A lease gets only one from each run, because without the module the clock is always late.
function attendance.grace_for(tube, hold)
  local entry = tubes.rare(tube).attendees > 0 and entry_of(tube, hold.worker)
  local has_had_it = entry and entry.grace == hold.deadline and entry.run == context.run
  if not entry or has_had_it or not was_away(entry, hold.deadline) then
    return nil
  end
  if (entry.grace or 0) <= context.now then
    entry.grace = context.now + entry.ttl * 1000
    save(tube, hold.worker, entry)
  end
  return entry.grace
end

-- How the hold's worker was lost, or nil. A lease taken or touched since then stands.
function attendance.loss_of(tube, hold)
  local stored = tubes.rare(tube).reviewing == 1 and call("HGET", keys.lost(tube.name), hold.worker)
  local loss = stored and cmsgpack.unpack(stored)
  local _, ttr = struct.unpack(jobs.SHAPE, hold.shape)
  return loss and hold.deadline - ttr * 1000 <= loss.at and loss or nil
end

-- Call once every hold has been looked at.
function attendance.end_review(tube)
  if tubes.rare(tube).reviewing == 1 then
    tubes.rare(tube).reviewing = nil
    call("UNLINK", keys.lost(tube.name))
  end
end

-- Attendees stay when their tube is dropped. `rare` holds the counters from before.
function attendance.carry_over(tube, rare)
  tally(tube, rare, 1)
end

return attendance
