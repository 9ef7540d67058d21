// Answers with its pod's name, or at /client with whom it sees. Like a well-behaved server, it outlasts its removal from the slices.
const { NODE, HOSTNAME } = process.env;
process
  .getBuiltinModule("node:http")
  .createServer({ keepAliveTimeout: 600_000 }, ({ url, socket }, response) =>
    response.end(url === "/client" ? socket.remoteAddress : `${NODE}/${HOSTNAME}`),
  )
  .listen(8080);
process.on("SIGTERM", () => setTimeout(() => process.exit(), 5000));
