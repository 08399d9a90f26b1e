-- Registers the functions. The bundler puts `sources`, `prefix` and `commands` above this file.
-- Redis allows no standard library while it loads, so every module is required on first use.

local loaded = {}

local function require(name)
  if not loaded[name] then
    loaded[name] = sources[name](require)
  end
  return loaded[name]
end

local function register(name, flag, module, entry, op)
  local callback
  redis.register_function({
    function_name = prefix .. name,
    flags = { flag },
    callback = function(keys, args)
      callback = callback or require(module)[entry]
      return callback(keys, args, op)
    end,
  })
end

-- What the module calls. It refuses puts at maxmemory itself, by the flags of its commands.
register("write", "allow-oom", "dispatch", "write")
register("read", "no-writes", "dispatch", "read")
register("registries", "no-writes", "survey", "registries")
register("survey", "no-writes", "survey", "page")
register("find", "no-writes", "survey", "find")

-- One function for each command, for a server without the module.
local FLAGS = { READ = "no-writes", CHANGE = "allow-oom" }
for op = 1, #commands do
  register(commands[op].name, FLAGS[commands[op].access], "plain", "call", op)
end
