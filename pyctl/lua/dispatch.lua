-- Runs calls on one tube: opens its header, runs each call in turn and saves the header.
--
-- From the module, the arguments are its settings, a description of the calls, then their words.
-- The reply is the bodies, if any, then one string: when the tube is next due, whether it has
-- work, and the reply script of each call.

local context = require("context")
local reply = require("reply")
local spec = require("spec")
local states = require("states")
local tubes = require("tubes")

local pcall, pack, struct_unpack = pcall, struct.pack, struct.unpack

local FAMILIES = { require("produce"), require("consume"), require("manage"), require("inspect") }

local COMMANDS = spec.commands
for _, command in ipairs(COMMANDS) do
  for _, family in ipairs(FAMILIES) do
    command.run = command.run or family[command.name]
  end
end

local dispatch = {}

-- `calls` holds an op and a word count for each call, from `position` on.
function dispatch.run(name, writes, calls, position, args, first)
  local opened, tube = pcall(tubes.open, name)
  if not opened then
    return nil, reply.explain(tube)
  end
  local before, scripts = tube.header, ""
  if writes then
    -- Should anything below fail, the cached header must not be trusted again.
    tube.header = nil
  end
  reply.bodies, context.leases, context.must_write = nil, 0, false
  repeat
    local op, count
    op, count, position = struct_unpack(">BI2", calls, position)
    local command = COMMANDS[op]
    local done, script = pcall(command.run, tube, args, first, first + count - 1, command)
    scripts = scripts .. (done and script or reply.error(reply.explain(script)))
    first = first + count
  until position > #calls
  if writes then
    tubes.save(tube, before, context.must_write)
  end
  return tube, scripts
end

local function entry(writes)
  return function(keys, args)
    if args[1] ~= context.settings then
      context.configure(struct_unpack(">I4c0I4I6I4c0", args[1]))
      context.settings = args[1]
    end
    local waiting, position
    context.now, context.waiters, waiting, context.lease_stem, position =
      struct_unpack(">I7I4BBc0", args[2])
    context.may_wait, context.must_wait = waiting > 0, waiting == 2
    local tube, scripts = dispatch.run(keys[1], writes, args[2], position, args, 3)
    if not tube then
      return redis.error_reply(scripts)
    end
    local result = pack(">I7Bc0", tube.due, states.has_work(tube) and 1 or 0, scripts)
    local bodies = reply.bodies
    if not bodies then
      return result
    end
    bodies[#bodies + 1], reply.bodies = result, nil
    return bodies
  end
end

dispatch.write = entry(true)
dispatch.read = entry(false)

return dispatch
