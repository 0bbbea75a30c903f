/* global expect, test */
const { Server } = require("redouble");

test("a lock expires", async () => {
  const server = await Server.start({ frozen: true });
  expect(process.env.REDIS_URL).toBe(server.url);
  await server.command("SET", "lock", "mine", "PX", 5000);
  await server.advance(5000);
  expect(await server.command("GET", "lock")).toBeNull();
  await server.stop();
});
