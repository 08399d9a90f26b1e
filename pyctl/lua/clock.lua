-- Everything that happens because time passed. One step does about a millisecond of work; if more
-- is left, the tube stays due and the module calls again.

local blocks = require("blocks")
local context = require("context")
local holds = require("holds")
local repeats = require("repeats")
local states = require("states")
local tubes = require("tubes")

local MOST_LAPSED, MOST_PROMOTED, MOST_KEYS, MOST_REAPED = 100, 300, 200, 20
-- Reading a block's holds costs about as much as lapsing this many jobs.
local BLOCK_COST = 15

local clock = {}

-- Returns the earliest deadline that remains.
local function lapse_leases(tube)
  local budget = MOST_LAPSED
  local due, block = holds.earliest(tube)
  while due <= context.now and budget > 0 do
    local earliest = tubes.NEVER
    for _, hold in ipairs(holds.in_block(tube, block)) do
      local count = hold.deadline <= context.now and math.min(hold.count, budget) or 0
      if count > 0 then
        states.lapse(tube, hold, count)
        budget = budget - count
      end
      if count < hold.count then
        earliest = math.min(earliest, hold.deadline)
      end
    end
    holds.reindex(tube, block, earliest)
    budget = budget - BLOCK_COST
    due, block = holds.earliest(tube)
  end
  return due
end

local function end_pause(tube)
  if tube.paused_until > context.now then
    return tube.paused_until
  end
  tube.paused_until = 0
  return tubes.NEVER
end

local function reap(tube)
  local rare = tubes.rare(tube)
  if rare.dropping == 1 and blocks.reap(tube, MOST_REAPED) then
    rare.dropping = nil
  end
  return rare.dropping == 1 and context.now or tubes.NEVER
end

function clock.catch_up(tube)
  if tube.due <= context.now then
    tube.due = math.min(
      lapse_leases(tube),
      states.promote(tube, MOST_PROMOTED),
      end_pause(tube),
      repeats.expire_keys(tube, MOST_KEYS),
      repeats.expire_tokens(tube),
      reap(tube)
    )
  end
end

return clock
