// Preloaded into the MCP conformance suite and server-everything, which would listen on every interface.
const { Server } = require("node:net");
const dns = require("node:dns");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  // The suite reads the port at once, which works only if the address needs no lookup that is answered later.
  const lookup = dns.lookup;
  dns.lookup = (host, options, done) =>
    (done ?? options)(null, ...(options.all ? [[{ address: host, family: 4 }]] : [host, 4]));
  this.once("listening", () => console.error(`bound to ${this.address().port}`));
  try {
    return listen.call(this, Number(port), "127.0.0.1", ...rest.filter((each) => typeof each === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
