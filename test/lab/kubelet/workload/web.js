// Answers with its pod's name. Like a well-behaved server, it outlasts its removal from the slices.
const { NODE, HOSTNAME } = process.env;
process
  .getBuiltinModule("node:http")
  .createServer({ keepAliveTimeout: 600_000 }, (_, response) => response.end(`${NODE}/${HOSTNAME}`))
  .listen(8080);
process.on("SIGTERM", () => setTimeout(() => process.exit(), 5000));
