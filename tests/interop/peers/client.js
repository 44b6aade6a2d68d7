// A client made with the JavaScript SDK alone.
// Arguments: the agent's URL, the gateway's JWKS URL, a binding, a version and a webhook. It prints what it saw.
import { randomUUID } from "node:crypto";

import * as a2a from "@a2a-js/sdk";
import { Client, ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";
import { LegacyJsonRpcTransport, LegacyRestTransport } from "@a2a-js/sdk/compat/v0_3/client";

const [url, jwksUrl, binding, version, webhook] = process.argv.slice(2);
console.debug = () => {}; // The SDK prints each signature that it passes over.

const { keys } = await (await fetch(jwksUrl)).json();
const verify = a2a.verifyAgentCardSignature(async (kid) => keys.find((key) => key.kid === kid));
const card = await new DefaultAgentCardResolver().resolve(url);
await verify(card);
const forgery = await verify({ ...card, description: "Changed." }).then(() => "accepted", () => "refused");

function fetchImpl(target, init = {}) {
  const headers = new Headers(init.headers);
  headers.set("Authorization", `Bearer ${process.env.TOKEN}`);
  return fetch(target, { ...init, headers });
}

const isRpc = binding === "JSONRPC";
const transports = [
  binding === "GRPC" ? new GrpcTransportFactory() : new (isRpc ? JsonRpcTransportFactory : RestTransportFactory)({ fetchImpl }),
];
const bearer = {
  async before(call) {
    const serviceParameters = { ...call.options?.serviceParameters, Authorization: `Bearer ${process.env.TOKEN}` };
    call.options = { ...call.options, serviceParameters };
  },
  async after() {},
};
const clientConfig = { interceptors: binding === "GRPC" ? [bearer] : [] };
const client =
  version === "1.0"
    ? await new ClientFactory({ transports, clientConfig }).createFromAgentCard(card)
    : new Client(new (isRpc ? LegacyJsonRpcTransport : LegacyRestTransport)({ endpoint: url, fetchImpl }), card);

const saying = (text, ...parts) =>
  a2a.SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }, ...parts] } });
const partsOf = (task) => a2a.Task.toJSON(task).artifacts[0].parts;
const stateOf = (task) => a2a.Task.toJSON(task).status.state;

const streamed = [];
for await (const event of client.sendMessageStream(saying("hello"))) streamed.push(event.payload.$case);
const { id } = await client.sendMessage(saying("ask"));
const config = { taskId: id, id: "mine", url: webhook, token: "for-the-webhook" };
await client.createTaskPushNotificationConfig(a2a.TaskPushNotificationConfig.fromJSON(config));
// As JSON: given its own typed card, the SDK's verifier leaves out the security schemes.
// Over 0.3 it converts the card first, which no signature survives.
const verifyExtended = (typed) => verify(a2a.AgentCard.toJSON(typed));
const extended = await client.getAgentCard(undefined, version === "1.0" ? verifyExtended : undefined);

const seen = {
  version: client.protocolVersion,
  forgery,
  called: partsOf(await client.sendMessage(saying("hello")))[0].text,
  streamed,
  file: partsOf(await client.sendMessage(saying("mirror", { raw: "AP/+" })))[1].raw,
  got: stateOf(await client.getTask(a2a.GetTaskRequest.fromJSON({ id }))),
  configs: (await client.listTaskPushNotificationConfig(a2a.ListTaskPushNotificationConfigsRequest.fromJSON({ taskId: id }))).configs.map((each) => each.url),
  cancelled: stateOf(await client.cancelTask(a2a.CancelTaskRequest.fromJSON({ id }))),
  missing: await client.getTask({ id: "missing" }).catch((error) => error.name),
  skills: extended.skills.map((skill) => skill.id),
};
process.stdout.write(JSON.stringify(seen), () => process.exit()); // The SDK cannot close a gRPC channel.
