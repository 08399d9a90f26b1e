-- Replies, as a compact script that the module (main/answer.c) or plain.lua plays back.
-- Redis spends far longer converting nested tables than we spend on the jobs in them.

local pack, concat = struct.pack, table.concat

local reply = {
  NIL = "n",
  -- Bodies travel beside the script, so that they are not copied into it.
  bodies = false,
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

-- An integer if the seconds are whole, else a decimal string.
function reply.duration(milliseconds)
  return pack(">c1I7", "d", milliseconds)
end

function reply.value(value)
  if not value then
    return reply.NIL
  end
  return type(value) == "number" and reply.integer(value) or text("b", value)
end

function reply.array(items)
  return pack(">c1I2", "a", #items) .. concat(items)
end

-- `fields` alternates names and replies.
function reply.map(fields)
  for i = 1, #fields, 2 do
    fields[i] = text("b", fields[i])
  end
  return pack(">c1I2", "m", #fields / 2) .. concat(fields)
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
