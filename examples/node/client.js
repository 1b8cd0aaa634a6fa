// Runs an op on a server and has two outputs judged, with nothing but the .proto file.
//
//   npm install && node client.js [HOST:PORT]
const path = require("node:path");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const protoLoader = require("@grpc/proto-loader");

const proto = path.join(__dirname, "../../proto/kernelproof/v1/kernelproof.proto");
const definition = protoLoader.loadSync(proto, { longs: Number, enums: String });
const { KernelService } = grpc.loadPackageDefinition(definition).kernelproof.v1;
const client = new KernelService(process.argv[2] ?? "127.0.0.1:50051", grpc.credentials.createInsecure());
const call = (rpc, request) => promisify(client[rpc]).call(client, request, { deadline: Date.now() + 60_000 });

const tensor = (values) => ({
  dtype: "DTYPE_FLOAT32",
  shape: [values.length],
  data: Buffer.from(Float32Array.from(values).buffer),
});
// The copy gives the bytes a buffer of their own, and with it the alignment that Float32Array needs.
const floats = ({ data }) => Array.from(new Float32Array(Uint8Array.from(data).buffer));

async function main() {
  // relu(a + b)
  const elementwise = {
    inputs: [tensor([1, -2, 3]), tensor([1, 1, 1])],
    expression: { nodes: [{ input: 0 }, { input: 1 }, { function: "add" }, { function: "relu" }] },
  };
  console.log("output:", floats((await call("Elementwise", elementwise)).values));

  for (const mine of [[2, 0, 4], [2, -1, 4]]) {
    const { report } = await call("Verify", { elementwise, actual: { values: tensor(mine) } });
    console.log(mine, report.verdict, report.findings?.[0].message ?? "");
  }
}

main()
  .catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  })
  .finally(() => client.close());
