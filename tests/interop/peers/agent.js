// An agent made with the JavaScript SDK alone. It behaves as the harness's SdkAgent does.
// Arguments: its binding, its port, its signing key's file, its version, and its two cards as JSON.
// With NO_STREAMING set, it does not stream.
import { createPrivateKey, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import * as a2a from "@a2a-js/sdk";
import { createLegacyAwarePushNotificationSender } from "@a2a-js/sdk/compat/v0_3/server";
import { LegacyA2AService, legacyGrpcService } from "@a2a-js/sdk/compat/v0_3/server/grpc";
import { AgentEvent, DefaultRequestHandler, InMemoryPushNotificationStore, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import grpc from "@grpc/grpc-js";
import express from "express";

const [binding, port, keyFile, version, cards] = process.argv.slice(2);
const released = new Set();
const contexts = new Map();

const said = (text, ids) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }], ...ids });

function report(bus, taskId, state, message, metadata) {
  const status = { state: `TASK_STATE_${state}`, message, timestamp: new Date().toISOString() };
  const update = { taskId, contextId: contexts.get(taskId), status, metadata };
  bus.publish(AgentEvent.statusUpdate(a2a.TaskStatusUpdateEvent.fromJSON(update)));
}

const echo = {
  async execute({ userMessage, taskId, contextId, task }, bus) {
    const sent = a2a.Message.toJSON(userMessage);
    const { text } = sent.parts[0];
    if (text === "chat" || text === "go") {
      released.add(contextId);
      bus.publish(AgentEvent.message(a2a.Message.fromJSON(said("hi", { contextId }))));
      return;
    }
    contexts.set(taskId, contextId);
    const begun = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" }, history: [sent] };
    bus.publish(AgentEvent.task(task ?? a2a.Task.fromJSON(begun)));
    report(bus, taskId, "WORKING");
    if (text === "ask") {
      report(bus, taskId, "INPUT_REQUIRED", said("Which?", { taskId, contextId }));
      return;
    }
    for (let tick = 0; text === "wait" && tick < 400 && !released.has(contextId); tick++) {
      await sleep(50);
      report(bus, taskId, "WORKING");
    }
    for (let number = 0; ["chunks", "story"].includes(text) && number < 3; number++) {
      const parts = [{ text: `part ${number}` }];
      const metadata = text === "story" ? { step: number } : undefined;
      const long = { artifact: { artifactId: "long", name: "Long", parts, metadata }, append: number > 0 };
      for (const chunk of [long, { artifact: { artifactId: "draft", parts } }]) {
        bus.publish(AgentEvent.artifactUpdate(a2a.TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, ...chunk })));
      }
      report(bus, taskId, "WORKING", metadata && said(parts[0].text, { taskId, contextId }), { last: number, [number]: 1 });
    }
    const content = text === "mirror" ? { parts: sent.parts, metadata: sent.metadata } : { parts: [{ text: `echo: ${text}` }] };
    const update = { taskId, contextId, artifact: { artifactId: randomUUID(), ...content } };
    bus.publish(AgentEvent.artifactUpdate(a2a.TaskArtifactUpdateEvent.fromJSON(update)));
    report(bus, taskId, "COMPLETED");
  },
  async cancelTask(taskId, bus) {
    report(bus, taskId, "CANCELED");
  },
};

const header = { alg: "ES256", kid: "signer", typ: "JOSE" };
const sign = a2a.generateAgentCardSignature(createPrivateKey(readFileSync(keyFile)), header);
const [card, extended] = JSON.parse(cards).map(a2a.AgentCard.fromJSON);
card.capabilities.streaming = !process.env.NO_STREAMING;
const configs = new InMemoryPushNotificationStore();
const sender = createLegacyAwarePushNotificationSender(configs);
const requestHandler = new DefaultRequestHandler(
  card, new InMemoryTaskStore(), echo, undefined, configs, sender, async () => extended, sign,
);
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication, legacyCompat: { enabled: version === "0.3" } };
if (binding === "GRPC") {
  const server = new grpc.Server();
  if (version === "0.3") server.addService(LegacyA2AService, legacyGrpcService(options));
  else server.addService(A2AService, grpcService(options));
  const address = card.supportedInterfaces[0].url;
  await new Promise((bound) => server.bindAsync(address, grpc.ServerCredentials.createInsecure(), bound));
}
express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use(binding === "JSONRPC" ? jsonRpcHandler(options) : restHandler(options))
  .listen(Number(port), "127.0.0.1");
