// The official TypeScript SDK as a caller: node caller.js 1|2, by its major version.
// It reads commands and writes their outcomes, one JSON value a line. drivers.py describes them.
import { createInterface } from "node:readline";

const modules = {
  1: ["index", "streamableHttp", "sse", "stdio", "auth-extensions"].map((name) => `sdk/client/${name}.js`),
  2: ["client", "client/stdio"],
}[process.argv[2]];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));
const isVersion1 = process.argv[2] === "1";
let client, received, meta;

const isModern = () => !isVersion1 && client.getNegotiatedProtocolVersion() >= "2026-07-28";

function transportTo(target, login) {
  if (Array.isArray(target)) return new sdk.StdioClientTransport({ command: target[0], args: target.slice(1) });
  if (target.endsWith("/sse")) return new sdk.SSEClientTransport(new URL(target));
  const credentials = login && { clientId: login.client_id, clientSecret: login.client_secret, expectedIssuer: login.issuer };
  const authProvider = login ? new sdk.ClientCredentialsProvider(credentials) : undefined;
  return new sdk.StreamableHTTPClientTransport(new URL(target), { authProvider });
}

function callTool(params) {
  const onprogress = ({ progress, total }) => received.push({ method: "progress", params: { progress, total } });
  return client.callTool({ ...params, ...meta }, ...(isVersion1 ? [undefined] : []), { onprogress });
}

const methods = {
  "tools/list": (params) => client.listTools(params),
  "tools/call": callTool,
  "prompts/list": (params) => client.listPrompts(params),
  "prompts/get": (params) => client.getPrompt(params),
  "resources/list": (params) => client.listResources(params),
  "resources/templates/list": (params) => client.listResourceTemplates(params),
  "resources/read": (params) => client.readResource(params),
  "completion/complete": (params) => client.complete(params),
};

const commands = {
  async open(target, login) {
    [received, meta] = [[], {}];
    client = new sdk.Client({ name: "interop", version: "1" }, { versionNegotiation: { mode: "auto" } });
    client.fallbackNotificationHandler = async (notification) => void received.push(notification);
    const transport = transportTo(target, login);
    await client.connect(transport);
    const revision = isVersion1 ? transport.protocolVersion : client.getNegotiatedProtocolVersion();
    return { revision, instructions: client.getInstructions() ?? null };
  },
  request: (method, params) => methods[method](params),
  async want_logs() {
    if (isModern()) meta = { _meta: { "io.modelcontextprotocol/logLevel": "info" } };
    else await client.setLoggingLevel("info");
  },
  async watch(uri) {
    const changes = { toolsListChanged: true, promptsListChanged: true, resourcesListChanged: true };
    await (isModern() ? client.listen({ ...changes, resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
  },
  notifications: () => received,
  close: () => client.close(),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...args] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: (await commands[name](...args)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: { code: error.code, message: error.message, data: error.data } }));
  }
}
