const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const connection = { host: process.env.REDIS_HOST, port: Number(process.env.REDIS_PORT) };
const order = [];

async function work(job) {
  switch (job.name) {
    case "double":
      return job.data.number * 2;
    case "flaky":
      if (job.attemptsMade === 0) throw new Error("not yet");
      return `done on attempt ${job.attemptsMade + 1}`;
    case "broken":
      throw new Error("always fails");
    case "parent":
      return Object.values(await job.getChildrenValues()).sort().join(" ");
    default:
      return order.push(job.name);
  }
}

async function main() {
  const [queue, events] = [new Queue("jobs", { connection }), new QueueEvents("jobs", { connection })];
  const flows = new FlowProducer({ connection });
  await events.waitUntilReady();
  const result = async (job) => (await job).waitUntilFinished(events).catch((error) => error.message);
  const child = (number) => ({ name: "double", queueName: "jobs", data: { number } });

  const ranked = [
    await queue.add("delayed", {}, { delay: 500, priority: 9 }),
    await queue.add("normal", {}, { priority: 5 }),
    await queue.add("urgent", {}, { priority: 1 }),
  ];
  const worker = new Worker("jobs", work, { connection });
  await Promise.all(ranked.map(result));
  console.log(`order: ${order.join(" ")}`);

  worker.concurrency = 4;
  const jobs = await queue.addBulk(Array.from({ length: 20 }, (_, number) => ({ name: "double", data: { number } })));
  console.log(`sum of 20 results: ${(await Promise.all(jobs.map(result))).reduce((sum, each) => sum + each)}`);
  console.log(`flaky: ${await result(queue.add("flaky", {}, { attempts: 3, backoff: 50 }))}`);
  console.log(`broken: ${await result(queue.add("broken", {}, { attempts: 2, jobId: "only" }))}`);
  const flow = await flows.add({ name: "parent", queueName: "jobs", children: [child(1), child(2)] });
  console.log(`flow: ${await result(flow.job)}`);
  await queue.add("double", { number: 1 }, { jobId: "only" });
  console.log(`same id added once: ${(await queue.getJob("only")).name === "broken"}`);

  const { completed, failed, waiting } = await queue.getJobCounts();
  console.log(`completed ${completed}, failed ${failed}, waiting ${waiting}`);
  await worker.close();
  await queue.obliterate();
  await Promise.all([events, flows, queue].map((each) => each.close()));
}

main();
