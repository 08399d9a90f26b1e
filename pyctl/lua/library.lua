-- Registers the functions. The bundler puts `sources`, `prefix` and `commands` above this file.
-- Redis allows no standard library while it loads, so every module is required on first use.

local loaded = {}

local function require(name)
  if not loaded[name] then
    loaded[name] = sources[name](require)
  end
  return loaded[name]
end

local function register(name, flags, module, entry, op)
  local callback
  redis.register_function({
    function_name = prefix .. name,
    flags = flags,
    callback = function(keys, args)
      callback = callback or require(module)[entry]
      return callback(keys, args, op)
    end,
  })
end

-- What the module calls. It refuses puts at maxmemory itself, by the flags of its commands.
local DRAINS, READS = { "allow-oom" }, { "no-writes" }
local READS_SLOTS = { "no-writes", "allow-cross-slot-keys" }
register("write", DRAINS, "dispatch", "write")
register("read", READS, "dispatch", "read")
register("registries", READS, "survey", "registries")
register("survey", READS_SLOTS, "survey", "names")
register("due", READS, "survey", "due")
register("find", READS, "survey", "find")
register("scan", READS, "survey", "scan")
register("records", READS_SLOTS, "readers", "records")

-- One function for each command, for a server without the module.
local FLAGS = { READ = READS, CHANGE = DRAINS, ADD = {} }
for op = 1, #commands do
  register(commands[op].name, FLAGS[commands[op].access], "plain", "call", op)
end
