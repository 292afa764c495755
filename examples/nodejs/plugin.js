// A resource plugin for example.com/queue: four imaginary hardware queues on each NUMA node.
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs, promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import loader from '@grpc/proto-loader';
import { Queues } from './queues.js';
import { resource, service } from './service.js';

const { values: flags } = parseArgs({
  options: {
    'kubelet-root': { type: 'string', default: '/var/lib/kubelet' },
    'state-dir': { type: 'string', default: '/var/lib/queue-plugin' },
    proto: { type: 'string', default: fileURLToPath(new URL('../../staging/resourceplugin/api/v1alpha1/api.proto', import.meta.url)) },
  },
});

const definition = loader.loadSync(flags.proto, { keepCase: true, longs: Number, enums: String, defaults: true });
const api = grpc.loadPackageDefinition(definition).resourceplugin.v1alpha1;

function nodesWithMemory() {
  const list = fs.readFileSync('/sys/devices/system/node/has_memory', 'utf8').trim();
  return list.split(',').flatMap((range) => {
    const [first, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

// The functions never wait, so no two calls interleave and the books need no lock.
function handler(answer) {
  return (call, reply) => {
    if (call.cancelled || call.getDeadline() <= Date.now()) return reply({ code: grpc.status.DEADLINE_EXCEEDED });
    try {
      reply(null, answer(call.request));
    } catch (error) {
      // An error of the system's, such as a full disk, is an outage: the kubelet will call again.
      reply({ code: error.syscall ? grpc.status.UNAVAILABLE : error.code, details: error.message });
    }
  };
}

async function listen(socket, handlers) {
  fs.mkdirSync(path.dirname(socket), { recursive: true });
  fs.rmSync(socket, { force: true });
  const server = new grpc.Server();
  server.addService(api.ResourcePlugin.service, handlers);
  await promisify(server.bindAsync).call(server, `unix:${socket}`, grpc.ServerCredentials.createInsecure());
  return server;
}

async function register(kubeletSocket, socket) {
  const request = { version: 'v1alpha1', endpoint: path.basename(socket), resource_name: resource };
  const kubelet = new api.Registration(`unix:${kubeletSocket}`, grpc.credentials.createInsecure());
  try {
    await promisify(kubelet.Register).call(kubelet, request, { deadline: Date.now() + 30_000 });
    console.error(`Registered ${resource}`);
    return true;
  } catch (error) {
    console.error(`Not registered: ${error.message}`);
    return false;
  } finally {
    kubelet.close();
  }
}

fs.mkdirSync(flags['state-dir'], { recursive: true });
const queues = new Queues(path.join(flags['state-dir'], 'queues.json'), nodesWithMemory(), 4);
const handlers = Object.fromEntries(Object.entries(service(queues)).map(([name, answer]) => [name, handler(answer)]));
const socket = path.resolve(flags['kubelet-root'], 'resource-plugins/queue.sock');
const kubeletSocket = path.join(path.dirname(socket), 'kubelet.sock');

// As a container's first process, it would otherwise ignore the signal.
process.on('SIGTERM', () => process.exit(0));

// A kubelet that has lost its checkpoint knows no plugin, and may have removed their sockets.
let server, registeredWith;
for (;;) {
  if (!server || !fs.existsSync(socket)) {
    server?.forceShutdown();
    server = await listen(socket, handlers);
    registeredWith = undefined;
  }
  const kubelet = fs.statSync(kubeletSocket, { throwIfNoEntry: false })?.ctimeMs;
  if (kubelet && kubelet !== registeredWith && (await register(kubeletSocket, socket))) registeredWith = kubelet;
  await sleep(1000);
}
