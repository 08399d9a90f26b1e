// The same steps as driver.py.
const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const connection = { host: "127.0.0.1", port: Number(process.env.BENCH_PORT) };
const JOBS = Number(process.env.BENCH_JOBS);
const OUT = process.env.BENCH_OUT;
const SIZE = 100;
const ARGUMENT = "x".repeat(SIZE);
const WARM_UP = "warm".padEnd(SIZE);
const CHUNK = 1000;
const PROBE_GAP_MS = 5;

const now = process.hrtime.bigint;
const secondsSince = (start) => Number(now() - start) / 1e9;

function work() {
  const delays = [];
  let number = 0;
  let first;
  async function started({ data }) {
    if (data !== ARGUMENT) {
      if (data === WARM_UP) return fs.writeFileSync(`${OUT}/warm`, "");
      delays.push(secondsSince(BigInt(data)));
    }
    if (++number === 1) first = now();
    if (number === JOBS) {
      fs.writeFileSync(`${OUT}/draft`, JSON.stringify({ seconds: secondsSince(first), delays }));
      fs.renameSync(`${OUT}/draft`, `${OUT}/report`);
    }
  }
  new Worker("bench", started, { connection, concurrency: 300 });
}

async function produce(mode) {
  const queue = new Queue("bench", { connection, defaultJobOptions: { removeOnComplete: true } });
  await queue.waitUntilReady();
  const start = now();
  if (mode === "put") {
    for (let done = 0; done < JOBS; done++) await queue.add("task", ARGUMENT);
  } else if (mode === "bulk") {
    for (let done = 0; done < JOBS; done += CHUNK) {
      const length = Math.min(CHUNK, JOBS - done);
      await queue.addBulk(Array.from({ length }, () => ({ name: "task", data: ARGUMENT })));
    }
  } else {
    await queue.add("task", WARM_UP);
    while (!fs.existsSync(`${OUT}/warm`)) await sleep(PROBE_GAP_MS);
    for (let done = 0; done < JOBS; done++) {
      await sleep(PROBE_GAP_MS);
      await queue.add("task", String(now()).padEnd(SIZE));
    }
  }
  console.log(secondsSince(start));
  await queue.close();
}

if (process.argv[2] === "work") work();
else produce(process.argv[2]);
