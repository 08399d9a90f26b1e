-- Adds new jobs to a tube.

local blocks = require("blocks")
local cargo = require("cargo")
local context = require("context")
local jobs = require("jobs")
local keys = require("keys")
local policies = require("policies")
local reply = require("reply")
local scratch = require("scratch")
local spec = require("spec")
local states = require("states")

local call = redis.call

local SIZE, RECORD, MOST_INLINE = keys.BLOCK_SIZE, keys.RECORD, jobs.MOST_INLINE
local DEFAULT_TTR, DEFAULT_BACKOFF = spec.DEFAULT_TTR * 1000, spec.DEFAULT_BACKOFF * 1000

local store = {}

-- A job with the terms that these options give, and nothing else.
function store.job_of(options)
  return jobs.new({
    priority = options.PRIORITY or spec.DEFAULT_PRIORITY,
    ttr = options.TTR == 0 and 1000 or options.TTR or DEFAULT_TTR,
    retries = options.RETRIES,
    backoff = options.BACKOFF or DEFAULT_BACKOFF,
    expires = options.EXPIRES,
    keep = options.KEEP,
    unique = not options.UNIQUEFOR and options.UNIQUE or nil,
  })
end

local last = {}

-- What new jobs with these options have in common. Most puts repeat the options of the one before.
local function template(options, delay, lap, weight)
  if
    options.PRIORITY ~= last.priority
    or delay ~= last.delay
    or options.TTR ~= last.ttr
    or options.RETRIES ~= last.retries
    or options.BACKOFF ~= last.backoff
    or options.EXPIRES ~= last.expires
    or options.KEEP ~= last.keep
    or lap ~= last.lap
    or weight ~= last.weight
    or options.UNIQUE
    or last.unique
  then
    local job = store.job_of(options)
    job.delay, job.lap, job.weight = delay, lap, weight
    local encoded = jobs.encode(job)
    last.priority, last.delay, last.ttr = options.PRIORITY, delay, options.TTR
    last.retries, last.backoff, last.unique = options.RETRIES, options.BACKOFF, options.UNIQUE
    last.expires, last.keep, last.lap, last.weight = options.EXPIRES, options.KEEP, lap, weight
    last.encoded, last.shape, last.rank = encoded, jobs.shape(job, encoded), jobs.rank(job)
  end
  return jobs.header(context.now, last.encoded), last.shape, last.rank
end

local function due_after(delay)
  return delay > 0 and context.now + delay * 1000 or 0
end

local function put_small(tube, id, options, delay, bodies, first, final)
  local header, shape, rank = template(options, delay, tube.lap, 0)
  local key, index = blocks.key(tube, id), id % SIZE + 1
  local count = final - first + 1
  local fields = count <= scratch.MOST_JOBS and scratch.words or {}
  for i = 0, count - 1 do
    fields[2 * i + 1], fields[2 * i + 2] = RECORD[index + i], header .. bodies[first + i]
  end
  call("HSET", key, unpack(fields, 1, 2 * count))
  states.enqueue(tube, id, count, shape, rank, due_after(delay))
end

local function size_of(bodies, i)
  local size = #bodies[i]
  return size <= MOST_INLINE and size or cargo.size(bodies, i)
end

-- Writes a large body. Returns its weight, and what the record keeps of it.
local function put_apart(tube, id, bodies, i)
  local weight = math.ceil(cargo.size(bodies, i) / 1024)
  cargo.write(blocks.key(tube, id), keys.body(id), bodies, i)
  return weight, weight > jobs.MOST_READ_WHOLE and bodies[i]:sub(1, jobs.PREVIEW) or ""
end

local function put_large(tube, id, options, delay, bodies, i)
  local weight, inline = put_apart(tube, id, bodies, i)
  local header, shape, rank = template(options, delay, tube.lap, weight)
  call("HSET", blocks.key(tube, id), RECORD[id % SIZE + 1], header .. inline)
  states.enqueue(tube, id, 1, shape, rank, due_after(delay))
end

-- Refuses unless this server can keep a body of this size.
function store.check_server(size)
  if size > context.max_body then
    reply.refuse("TOOBIG a body has " .. size .. " bytes; the limit is " .. context.max_body)
  end
  if context.evicts then
    reply.refuse(
      "ERR maxmemory-policy is " .. context.eviction_policy .. ", which could evict jobs: "
        .. "set it to noeviction or a volatile-* policy"
    )
  end
end

-- Refuses jobs that cannot be taken, or returns the first of their ids.
local function admit(tube, count, bytes, largest)
  store.check_server(largest)
  if tube.policed == 1 then
    policies.check_room(tube, count)
  end
  local id = blocks.allocate(tube, count, bytes)
  tube.total = tube.total + count
  return id
end

local function delay_of(options)
  if not options.AT then
    return options.DELAY or 0
  elseif options.DELAY then
    reply.refuse("ERR DELAY and AT exclude each other")
  end
  return math.max(0, math.ceil(options.AT - context.now / 1000))
end

-- Adds a job for each of bodies[first..final]. Returns the first id.
function store.put(tube, options, bodies, first, final)
  local bytes, largest, delay = 0, 0, delay_of(options)
  for i = first, final do
    local size = size_of(bodies, i)
    bytes, largest = bytes + size, size > largest and size or largest
  end
  local id = admit(tube, final - first + 1, bytes, largest)
  if options.EXPIRES then
    states.expire_at(tube, context.now + options.EXPIRES * 1000, id, final - first + 1)
  end
  if largest <= MOST_INLINE then
    put_small(tube, id, options, delay, bodies, first, final)
    return id
  end
  for i = first, final do
    if #bodies[i] > MOST_INLINE then
      put_large(tube, id + i - first, options, delay, bodies, i)
    else
      put_small(tube, id + i - first, options, delay, bodies, i, i)
    end
  end
  return id
end

-- Adds a job that has a past, with the body bodies[i], and gives it its id.
function store.restore(tube, job, bodies, i, failure, is_buried)
  local size = size_of(bodies, i)
  job.id = admit(tube, 1, size, size)
  job.lap, job.inline = tube.lap, bodies[i]
  if size > MOST_INLINE then
    job.weight, job.inline = put_apart(tube, job.id, bodies, i)
  end
  if failure then
    job.failures = math.max(job.failures, 1)
    jobs.record_failure(tube, job, failure)
  end
  if job.expires then
    states.expire_at(tube, jobs.expiry(job), job.id, 1)
  end
  if is_buried then
    states.set_buried(tube, job)
  else
    states.requeue(tube, job, job.delay)
  end
end

return store
