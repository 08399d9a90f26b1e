-- PUT and MPUT.

local arguments = require("arguments")
local blocks = require("blocks")
local context = require("context")
local jobs = require("jobs")
local keys = require("keys")
local repeats = require("repeats")
local reply = require("reply")
local scratch = require("scratch")
local spec = require("spec")
local states = require("states")

local call = redis.call

local SIZE, RECORD, MOST_INLINE = keys.BLOCK_SIZE, keys.RECORD, jobs.MOST_INLINE
local DEFAULT_TTR, DEFAULT_BACKOFF = spec.DEFAULT_TTR * 1000, spec.DEFAULT_BACKOFF * 1000
-- first id, count, 1 if a unique key was already held
local OUTCOME = ">I7I2B"

local produce = {}

local last = { options = {} }

-- What new jobs with these options have in common. Most puts repeat the options of the one before.
local function template(options, lap, weight)
  local before = last.options
  if
    lap ~= last.lap
    or weight ~= last.weight
    or options ~= before
      and (
        options.PRIORITY ~= before.PRIORITY
        or options.DELAY ~= before.DELAY
        or options.TTR ~= before.TTR
        or options.RETRIES ~= before.RETRIES
        or options.BACKOFF ~= before.BACKOFF
        or options.UNIQUE
        or before.UNIQUE
      )
  then
    local job = jobs.new({
      priority = options.PRIORITY or spec.DEFAULT_PRIORITY,
      ttr = options.TTR == 0 and 1000 or options.TTR or DEFAULT_TTR,
      delay = options.DELAY,
      retries = options.RETRIES,
      backoff = options.BACKOFF or DEFAULT_BACKOFF,
      unique = not options.UNIQUEFOR and options.UNIQUE or nil,
      lap = lap,
      weight = weight,
    })
    local encoded = jobs.encode(job)
    last.options, last.lap, last.weight = options, lap, weight
    last.encoded, last.shape, last.rank = encoded, jobs.shape(job, encoded), jobs.rank(job)
  end
  return jobs.header(context.now, last.encoded), last.shape, last.rank
end

local function store_small(tube, id, options, due, bodies, first, final)
  local header, shape, rank = template(options, tube.lap, 0)
  local key, index = blocks.key(tube, id), id % SIZE + 1
  local count = final - first + 1
  local fields = count <= scratch.MOST_JOBS and scratch.words or {}
  for i = 0, count - 1 do
    fields[2 * i + 1], fields[2 * i + 2] = RECORD[index + i], header .. bodies[first + i]
  end
  call("HSET", key, unpack(fields, 1, 2 * count))
  states.enqueue(tube, id, count, shape, rank, due)
end

local function store_large(tube, id, options, due, body)
  local header, shape, rank = template(options, tube.lap, math.ceil(#body / 1024))
  call("HSET", blocks.key(tube, id), RECORD[id % SIZE + 1], header, keys.body(id), body)
  states.enqueue(tube, id, 1, shape, rank, due)
end

-- Returns the first id.
local function store(tube, options, bodies, first, final)
  local bytes, largest = 0, 0
  for i = first, final do
    local size = #bodies[i]
    bytes, largest = bytes + size, size > largest and size or largest
  end
  if largest > context.max_body then
    reply.refuse("TOOBIG a body has " .. largest .. " bytes; the limit is " .. context.max_body)
  end
  if context.evicts then
    reply.refuse(
      "ERR maxmemory-policy is " .. context.eviction_policy .. ", which could evict jobs: "
        .. "set it to noeviction or a volatile-* policy"
    )
  end
  local delay = options.DELAY
  local due = delay and delay > 0 and context.now + delay * 1000 or 0
  local id = blocks.allocate(tube, final - first + 1, bytes)
  tube.total = tube.total + final - first + 1
  if largest <= MOST_INLINE then
    store_small(tube, id, options, due, bodies, first, final)
    return id
  end
  for i = first, final do
    if #bodies[i] > MOST_INLINE then
      store_large(tube, id + i - first, options, due, bodies[i])
    else
      store_small(tube, id + i - first, options, due, bodies, i, i)
    end
  end
  return id
end

-- Returns the first id, and 1 if a unique key was already held.
local function store_once(tube, options, bodies, first, final)
  if options.DIRECT and context.forwarded then
    reply.refuse("TRYAGAIN a DIRECT put must go to the tube's owner, which INFOCLUSTER names")
  end
  local token, key = options.TOKEN, options.UNIQUE
  local count, id, duplicate = final - first + 1
  local outcome = token and repeats.recall(tube, token)
  if outcome then
    local stored
    id, stored, duplicate = struct.unpack(OUTCOME, outcome)
    if stored ~= count then
      reply.refuse("ERR TOKEN was used for a put of " .. stored .. " jobs, not " .. count)
    end
  else
    id = key and repeats.holder(tube, key)
    duplicate = id and 1 or 0
  end
  if id then
    -- WAIT covers only what its own connection wrote, so a repeat writes too.
    context.must_write = true
  else
    id = store(tube, options, bodies, first, final)
    if key then
      repeats.claim(tube, key, id, options.UNIQUEFOR)
    end
  end
  if token then
    repeats.remember(tube, token, struct.pack(OUTCOME, id, count, duplicate))
  end
  if options.FORGET and options.FORGET ~= token then
    repeats.forget(tube, options.FORGET)
  end
  return id, duplicate
end

function produce.put(tube, args, first, final, command)
  if first == final then
    return reply.integer(store(tube, arguments.NO_OPTIONS, args, first, first))
  end
  local options = arguments.options(command, args, first + 1, final)
  if options.UNIQUEFOR and not options.UNIQUE then
    reply.refuse("ERR UNIQUEFOR needs UNIQUE")
  end
  local id, duplicate = store_once(tube, options, args, first, first)
  if options.WITHSTATUS then
    local status = reply.status(duplicate == 1 and "duplicate" or "created")
    return reply.array({ reply.integer(id), status })
  end
  return reply.integer(id)
end

function produce.put_together(tube, args, first, final, command, calls)
  local options = arguments.options(command, args, first + 1, final)
  local is_unique = options.UNIQUE or options.UNIQUEFOR or options.WITHSTATUS
  if not (is_unique or options.TOKEN or options.FORGET) then
    local id = store(tube, options, args, first - calls + 1, first)
    return reply.each(calls, reply.integer(id)), calls
  end
end

function produce.mput(tube, args, first, final, command)
  local options = arguments.options(command, args, first, final)
  if not options.BODIES then
    reply.refuse("ERR BODIES is missing; the syntax is " .. command.syntax)
  end
  local count = final - options.BODIES + 1
  arguments.check_batch(count, "bodies", spec.MAX_BATCH)
  return reply.range(store_once(tube, options, args, options.BODIES, final), count)
end

return produce
