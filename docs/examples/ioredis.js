// Usage: node ioredis.js HOST PORT
// One confirmed job through ioredis's cluster client.
const { randomUUID } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { Cluster, Command } = require("ioredis");

const PASSING = /^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN|LOADING|READONLY|UNBLOCKED) /;

// ioredis does not know our commands' keys, and would send each to a random node first.
function slotOf(tube) {
  return new Command("get", [tube]).getSlot();
}

function send(cluster, verb, tube, ...args) {
  const command = new Command(`MYMOD.${verb}`, [tube, ...args], { replyEncoding: "utf8" });
  command.getSlot = () => slotOf(tube);
  return cluster.sendCommand(command);
}

function ownerOf(cluster, tube) {
  const address = cluster.slots[slotOf(tube)][0];
  return cluster.nodes().find(({ options }) => `${options.host}:${options.port}` === address);
}

async function put(cluster, tube, body) {
  const args = [tube, body, "TOKEN", randomUUID()];
  for (const deadline = Date.now() + 15000; Date.now() < deadline; await sleep(100)) {
    try {
      // A node's own connection does not reconnect, so all three commands share it or fail.
      const owner = ownerOf(cluster, tube);
      const [id, [role, , replicas]] = await Promise.all([
        owner.call("MYMOD.PUT", ...args),
        owner.role(),
      ]);
      if (role === "master" && (await owner.wait(replicas.length, 1000)) >= replicas.length) {
        return id;
      }
    } catch (error) {
      if (error.name === "ReplyError" && !PASSING.test(error.message)) throw error;
      cluster.refreshSlotsCache();
    }
  }
  throw new Error("The outcome of the put is unknown.");
}

async function main(host, port) {
  // As strings, because ioredis reads integers near 2^53 inexactly.
  const redisOptions = { stringNumbers: true, commandTimeout: 10000 };
  const cluster = new Cluster([{ host, port }], { redisOptions });
  try {
    await cluster.ping();
    await put(cluster, "emails", "hello");
    for (const [tube, id, lease, body] of await send(cluster, "RESERVE", "emails", "TIMEOUT", 5)) {
      console.log(body, ...(await send(cluster, "ACK", tube, lease, id)));
    }
  } finally {
    cluster.disconnect();
  }
}

main(process.argv[2], Number(process.argv[3]));
