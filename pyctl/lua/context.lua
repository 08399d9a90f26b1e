-- What a call knows of the server it runs on. The module states it; plain.lua asks Redis.

local context = {
  now = 0, -- Microseconds since the epoch.
  waiters = 0, -- Clients blocked on this tube.
  may_wait = false, -- Whether the caller can be blocked.
  must_wait = false, -- Whether the tube is on another server, so that the module must reserve.
  lease_stem = "", -- Never the same in two calls.
  leases = 0, -- Leases issued in this call.
  settings = false, -- The string from which the module's settings below were read.
  run = "", -- Changes at each restart and promotion; empty if unknown.
  max_body = 0,
  max_backoff = 0, -- Milliseconds.
  eviction_policy = "",
  evicts = false, -- Whether that policy could evict our keys.
  must_write = false, -- Set by a command whose reply must be backed by a write.
}

function context.configure(run, max_body, max_backoff, eviction_policy)
  context.run, context.max_body, context.max_backoff = run, max_body, max_backoff
  context.eviction_policy, context.settings = eviction_policy, false
  context.evicts = eviction_policy:find("^allkeys") ~= nil
end

function context.new_lease()
  local issued = context.leases
  context.leases = issued + 1
  return context.lease_stem .. string.char(97 + issued % 26, 97 + math.floor(issued / 26))
end

return context
