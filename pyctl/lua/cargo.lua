-- Large bodies, which the module carries past Lua (main/cargo.c): Lua would hash and copy each one
-- several times. A put gets a stub in place of each, and says where the body is to be written. A
-- reply names the key and field that the body is to be read from.

local context = require("context")
local reply = require("reply")
local spec = require("spec")

-- A stub is the body's first bytes, then its length and its place among the call's words.
local TRAILER, TRAILER_AT = ">I4I4", spec.MAX_INLINE_BODY - 6

local cargo = {}

-- The length of bodies[i], which is large.
function cargo.size(bodies, i)
  if bodies == context.stubbed then
    return (struct.unpack(TRAILER, bodies[i], TRAILER_AT))
  end
  return #bodies[i]
end

function cargo.write(key, field, bodies, i)
  if bodies == context.stubbed then
    local _, place = struct.unpack(TRAILER, bodies[i], TRAILER_AT)
    reply.deliver(key, field, place)
  else
    redis.call("HSET", key, field, bodies[i])
  end
end

-- What stands for a stored body among the bodies of a reply.
function cargo.attachment(key, field)
  return context.stubbed and { key, field } or redis.call("HGET", key, field)
end

return cargo
