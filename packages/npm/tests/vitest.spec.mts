import { Server } from "redouble";
import { expect, test } from "vitest";

test("a lock expires", async () => {
  const server: Server = await Server.start({ frozen: true });
  await server.command("SET", "lock", "mine", "PX", 5000);
  await server.advance(5000);
  expect(await server.command("GET", "lock")).toBeNull();
  // @ts-expect-error The declarations reject an unknown filter.
  await expect(server.hold({ comand: "GET" })).rejects.toThrow();
  await server.stop();
});
