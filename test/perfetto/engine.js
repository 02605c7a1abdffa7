// node engine.js BUNDLE: give standard input to the trace processor of Perfetto's web
// interface, and print its replies. The bundle expects a web worker, which this imitates.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const bundle = process.argv[2];
const received = [];

const worker = {
  self: { location: { href: "" } },
  console: new console.Console(process.stderr),
  process: undefined,
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(method, name) {
      this.response = fs.readFileSync(path.join(path.dirname(bundle), name));
    }
    send() {}
  },
};
globalThis.crypto ??= require("crypto").webcrypto;
vm.compileFunction(fs.readFileSync(bundle, "utf8"), Object.keys(worker))(...Object.values(worker));

const port = { postMessage: (reply) => received.push(reply) };
worker.self.onmessage({ data: port });

// Nothing else is pending once the module has been compiled and started.
process.once("beforeExit", () => {
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
  process.stdout.write(Buffer.concat(received));
});
