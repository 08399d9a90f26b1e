"""Queries from a test: users' own steps, and replies as plain Python."""

from collections import Counter

from tests.support.jobs import Wire, info
from tests.support.servers import wait_until

STEPS = """#!lua name=steps
local function step(name, callback)
  redis.register_function({ function_name = name, callback = callback, flags = { "no-writes" } })
end

step("split", function(_, args)
  local words = {}
  for word in redis.call("GET", cmsgpack.unpack(args[1]).key):gmatch("%a+") do
    words[#words + 1] = cmsgpack.pack({ word = word })
  end
  return words
end)
step("tally", function(_, args)
  local total = cmsgpack.unpack(args[2]) or { word = cmsgpack.unpack(args[1]).word, count = 0 }
  total.count = total.count + 1
  return cmsgpack.pack(total)
end)
step("longer", function(_, args) return #cmsgpack.unpack(args[1]).word > tonumber(args[2]) end)
step("same", function(_, args) return args[1] end)
step("bodies", function(_, args) return cmsgpack.unpack(args[1]).body end)
step("given", function(_, args) return { unpack(args, 2) } end)
step("fussy", function(_, args)
  local body = cmsgpack.unpack(args[1]).body
  return body:find("^bad") and redis.error_reply("ERR " .. body) or args[1]
end)
step("fetch", function(keys, args) return redis.call("GET", keys[1] or args[#args]) end)
step("shapes", function(_, args) return { 1, { map = { a = args } }, { double = 0.5 } } end)
step("endless", function() local nest = {} nest[1] = nest return nest end)
step("spin", function() while true do end end)
redis.register_function("writes", function() return 1 end)
"""


def load_steps(*servers):
    for server in servers:
        server.redis.function_load(STEPS, replace=True)


def plain(reply):
    """A RESP3 reply with text in place of the bytes that name fields."""
    if isinstance(reply, dict):
        return {key.decode(): plain(value) for key, value in reply.items()}
    return [plain(item) for item in reply] if isinstance(reply, list) else reply


def ask(server, *words, user=None):
    """The reply, or the text of the error. A leading string may hold several words."""
    with Wire(server) as wire:
        wire.call("HELLO", 3, *(("AUTH", user, "secret") if user else ()))
        return plain(wire(*words[0].split(), *words[1:]))


def results(server, text, *words, user=None):
    """The results of a query in which nothing may fail."""
    reply = ask(server, f"QUERY {text}", *words, user=user)
    assert isinstance(reply, dict), reply
    assert reply["errors"] == []
    return reply["results"]


def pages(server, text):
    cursor = ()
    while True:
        onward, page = ask(server, text, *cursor)
        yield page
        if onward is None:
            return
        cursor = "AFTER", onward


def bury(server, tube, body, exception="Oops", at=1000):
    words = "BURIED", "EXCEPTION", exception, "ERROR", "it broke", "FAILEDAT", at
    return server("RESTORE", tube, body, *words)[0]


def envelope(task):
    return b'{"task":"%s","args":[]}' % task.encode()


def word_count(texts):
    counts = Counter(word for text in texts for word in text.split())
    return [{"word": word.encode(), "count": count} for word, count in sorted(counts.items())]


def wait_for_running(servers, count):
    for server in servers:
        wait_until(lambda s=server: info(s, "executions_running") == count)
