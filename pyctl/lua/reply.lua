-- Replies, as a compact script that the module (main/answer.c) or plain.lua plays back.
-- Redis spends far longer converting nested tables than we spend on the jobs in them.

local pack, concat = struct.pack, table.concat

local reply = {
  NIL = "n",
  -- Bodies travel beside the script, so that they are not copied into it.
  bodies = false,
  -- What the module is to do straight after the call.
  errands = false,
}

local function text(kind, value)
  return pack(">c1I4", kind, #value) .. value
end

function reply.status(value)
  return text("s", value)
end

reply.OK = reply.status("OK")

function reply.error(message)
  return text("e", message)
end

function reply.integer(value)
  return pack(">c1I7", "i", value)
end

-- A duration as a value: an integer if the seconds are whole, else a decimal string.
function reply.seconds(milliseconds)
  if not milliseconds then
    return false
  elseif milliseconds % 1000 == 0 then
    return milliseconds / 1000
  end
  return (("%.3f"):format(milliseconds / 1000):gsub("0+$", ""))
end

-- A time as a value.
function reply.milliseconds(microseconds)
  return microseconds and math.floor(microseconds / 1000) or false
end

-- An integer, a string, a list of those, or nil.
function reply.value(value)
  local kind = type(value)
  if kind == "number" then
    return pack(">c1I7", "i", value)
  elseif kind == "table" then
    local items = {}
    for i, item in ipairs(value) do
      items[i] = reply.value(item)
    end
    return reply.array(items)
  end
  return value and text("b", value) or reply.NIL
end

function reply.array(items)
  return pack(">c1I2", "a", #items) .. concat(items)
end

-- `items` alternates the replies for names and values.
function reply.pairs(items)
  return pack(">c1I2", "m", #items / 2) .. concat(items)
end

-- `description` alternates names and values, with false for nil.
function reply.map(description)
  for i = 1, #description do
    description[i] = reply.value(description[i])
  end
  return reply.pairs(description)
end

-- An array of consecutive integers.
function reply.range(first, count)
  return pack(">c1I7I2", "r", first, count)
end

-- An array of 0 and 1, from a string of those digits.
function reply.flags(digits)
  return digits == "1" and reply.ONE_FLAG or text("f", digits)
end

reply.ONE_FLAG = text("f", "1")

local function attach(strings)
  local bodies = reply.bodies
  if not bodies then
    reply.bodies = strings
    return
  end
  local count = #bodies
  for i = 1, #strings do
    bodies[count + i] = strings[i]
  end
end

function reply.body(body)
  attach({ body })
  return "x"
end

-- Consecutive jobs that differ only in id and body. Each body follows the first `skip` bytes of
-- its stored string.
function reply.rows(first, stored, skip, ttr, reserves, attempt)
  local count = #stored
  attach(stored)
  return pack(">I7I2I2I6I5I5", first, count, skip, ttr, reserves, attempt)
end

function reply.jobs(lease, count, rows)
  return pack(">c1I2B", "j", count, #lease) .. lease .. rows
end

function reply.job(lease, rows)
  return pack(">c1I2B", "J", 1, #lease) .. lease .. rows
end

-- One script as the replies to `count` calls. From each to the next, its integer or its job's id
-- goes up by one, and so does the hexadecimal ending of its lease.
function reply.each(count, script)
  return pack("c1B", "*", count) .. script
end

-- Asks the module to put the client in line. `watched` counts the tubes that end the command.
function reply.wait(count, timeout, watched, worker)
  return pack(">c1I2I6I2I4c0", "w", count, timeout, watched, #worker, worker)
end

-- Asks the module to call again when the job is settled. Failing that, `script` is the reply.
function reply.park(id, timeout, script)
  return pack(">c1I7I6", "p", id, timeout) .. script
end

local function ask(errand)
  reply.errands = reply.errands or {}
  reply.errands[#reply.errands + 1] = errand
end

-- Wakes those who wait for this job's end.
function reply.settle(id)
  ask(pack(">c1I7", "s", id))
end

function reply.announce_tube()
  ask("n")
end

-- Has the word at this place in the call written to a hash.
function reply.deliver(key, field, place)
  ask(pack(">c1I4c0I4c0I4", "d", #key, key, #field, field, place))
end

-- Ends the call with an error reply. Raise it before the first write: Redis undoes nothing.
function reply.refuse(message)
  error({ refusal = message })
end

-- Users' text, made fit for an error message.
function reply.quote(value)
  return "'" .. value:sub(1, 64):gsub("[^ -~]", "?") .. (#value > 64 and "...'" or "'")
end

-- The message for whatever a protected call raised.
function reply.explain(failure)
  return type(failure) == "table" and failure.refusal or "ERR " .. tostring(failure)
end

return reply
