-- A tube's header: its counters and the ends of its ready queue, read once and written once a call.

local arguments = require("arguments")
local keys = require("keys")
local reply = require("reply")
local spec = require("spec")

local call, pack = redis.call, struct.pack

local LAYOUT = ">BBI4I2I7I7I4I5I5I5I7I7I7I7I7I7I7I7I2I7I2Bc0Bc0Bc0c0"
local MOST_CACHED = 20000

local tubes = { NEVER = 2 ^ 53 }

local function encode(tube)
  local head, tail, run = tube.head_shape, tube.tail_shape, tube.run
  return pack(LAYOUT, spec.FORMAT_VERSION, tube.alive, tube.generation, tube.lap,
    tube.block, tube.next_id, tube.block_bytes,
    tube.ready, tube.urgent, tube.reserved, tube.total, tube.deleted,
    tube.due, tube.paused_until, tube.tokens_due, tube.indexed_block, tube.indexed_due,
    tube.head_first, tube.head_count, tube.tail_first, tube.tail_count,
    #head, head, #tail, tail, #run, run, tube.rest)
end

local function decode(tube, header)
  local _, rest
  _, tube.alive, tube.generation, tube.lap,
    tube.block, tube.next_id, tube.block_bytes,
    tube.ready, tube.urgent, tube.reserved, tube.total, tube.deleted,
    tube.due, tube.paused_until, tube.tokens_due, tube.indexed_block, tube.indexed_due,
    tube.head_first, tube.head_count, tube.tail_first, tube.tail_count,
    tube.head_shape, tube.tail_shape, tube.run, rest = struct.unpack(LAYOUT:sub(1, -3), header)
  tube.rest, tube.rare, tube.block_key, tube.other_block = header:sub(rest), nil, nil, nil
end

local BLANK = string.rep("\0", 128)

-- Forgets everything but the name.
function tubes.reset(tube)
  decode(tube, BLANK)
  tube.rest, tube.due = "", tubes.NEVER
end

function tubes.check_format(version, what)
  if version > spec.FORMAT_VERSION then
    local message = "ERR %s is stored in format %d, and this module knows formats up to %d: upgrade it"
    reply.refuse(message:format(what, version, spec.FORMAT_VERSION))
  end
end

-- Decoded headers by tube name. One is used only while it equals the stored header, so flushes,
-- replication and other databases cannot make it wrong.
local cache, cached = {}, 0

function tubes.open(name)
  local tube = cache[name] or { name = name, key = keys.header(arguments.tube(name)) }
  local header = call("GET", tube.key)
  if header == tube.header then
    return tube
  end
  if header then
    tubes.check_format(header:byte(), "tube " .. reply.quote(name))
    decode(tube, header)
  else
    tubes.reset(tube)
  end
  tube.header = header
  if header and not cache[name] then
    if cached == MOST_CACHED then
      cache, cached = {}, 0
    end
    cache[name], cached = tube, cached + 1
  end
  return tube
end

local ZEROS = {
  __index = function()
    return 0
  end,
}

-- The counters that the common commands never touch, decoded on demand. A missing one is 0.
function tubes.rare(tube)
  tube.rare = tube.rare or setmetatable(tube.rest == "" and {} or cmsgpack.unpack(tube.rest), ZEROS)
  return tube.rare
end

function tubes.count(tube, counter, change)
  local rare = tubes.rare(tube)
  rare[counter] = rare[counter] + change
  return rare[counter]
end

function tubes.jobs(tube)
  local rare = tubes.rare(tube)
  return tube.ready + tube.reserved + rare.delayed + rare.buried
end

-- `due` is never later than the next thing that must happen, and may be earlier.
function tubes.wake_by(tube, time)
  if time < tube.due then
    tube.due = time
  end
end

function tubes.create(tube)
  call("ZADD", keys.registry(keys.slot(tube.name)), "0", tube.name)
  tube.alive = 1
end

-- `before` is the header as it was opened. With `always`, writes even if nothing changed.
function tubes.save(tube, before, always)
  if tube.alive == 0 and tubes.rare(tube).dropping == 0 then
    if before then
      call("DEL", tube.key)
      call("ZREM", keys.registry(keys.slot(tube.name)), tube.name)
    end
    return
  end
  if tube.rare then
    tube.rest, tube.rare = cmsgpack.pack(setmetatable(tube.rare, nil)), nil
  end
  local header = encode(tube)
  if always or header ~= before then
    call("SET", tube.key, header)
  end
  tube.header = header
end

return tubes
