-- What makes a put happen once: unique keys and tokens. Neither uses Redis's key expiry, which
-- would let a volatile-* policy evict them.

local context = require("context")
local keys = require("keys")
local runs = require("runs")
local spec = require("spec")
local tubes = require("tubes")

local call, pack = redis.call, struct.pack

local TOKEN_PERIOD = spec.TOKEN_SECONDS * 1e6

local repeats = {}

-- Prefixes that keep the two kinds of key apart.
repeats.UNIQUE, repeats.ORIGIN = "u", "o"

local function claim_on(tube, key)
  local claim = call("HGET", keys.unique(tube.name), key)
  if claim then
    return struct.unpack(">I7I7", claim)
  end
end

-- The id of the job that holds this key, or nil.
function repeats.holder(tube, key)
  local id, expiry = claim_on(tube, key)
  return id and expiry > context.now and id or nil
end

-- Without `lifetime`, the key is held until repeats.release.
function repeats.claim(tube, key, id, lifetime)
  local expiry = lifetime and context.now + lifetime * 1000 or tubes.NEVER
  call("HSET", keys.unique(tube.name), key, pack(">I7I7", id, expiry))
  if lifetime then
    runs.add(keys.unique_expiry(tube.name), expiry, id, 1, key)
    tubes.rare(tube).timed_keys = 1
    tubes.wake_by(tube, expiry)
  end
end

function repeats.release(tube, key)
  call("HDEL", keys.unique(tube.name), key)
end

-- Releases a key that has a lifetime.
function repeats.release_early(tube, key)
  local id, expiry = claim_on(tube, key)
  if id then
    runs.remove(keys.unique_expiry(tube.name), expiry, id, 1, key)
    repeats.release(tube, key)
  end
end

-- Forgets up to `most` expired keys. Returns when the next one expires.
function repeats.expire_keys(tube, most)
  if tubes.rare(tube).timed_keys == 0 then
    return tubes.NEVER
  end
  local index = keys.unique_expiry(tube.name)
  runs.drain(index, context.now, most, function(_, _, _, key)
    if not repeats.holder(tube, key) then
      repeats.release(tube, key)
    end
  end)
  return runs.peek(index) or tubes.NEVER
end

-- The reply that this token got before, or nil.
function repeats.recall(tube, token)
  if tube.tokens_due == 0 then
    return nil
  end
  return call("HGET", keys.tokens(tube.name), token)
    or call("HGET", keys.old_tokens(tube.name), token)
end

function repeats.remember(tube, token, outcome)
  call("HSET", keys.tokens(tube.name), token, outcome)
  if tube.tokens_due == 0 then
    tube.tokens_due = context.now + TOKEN_PERIOD
    tubes.wake_by(tube, tube.tokens_due)
  end
end

function repeats.forget(tube, token)
  call("HDEL", keys.tokens(tube.name), token)
end

-- Tokens expire a whole hash at a time, so each lasts between one and two periods.
function repeats.expire_tokens(tube)
  if tube.tokens_due > 0 and tube.tokens_due <= context.now then
    local current, old = keys.tokens(tube.name), keys.old_tokens(tube.name)
    call("UNLINK", old)
    tube.tokens_due = 0
    if call("EXISTS", current) == 1 then
      call("RENAME", current, old)
      tube.tokens_due = context.now + TOKEN_PERIOD
    end
  end
  return tube.tokens_due > 0 and tube.tokens_due or tubes.NEVER
end

return repeats
