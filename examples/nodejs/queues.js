// The plugin's books: which container holds which queues. Nothing here knows gRPC.
import fs from 'node:fs';
import path from 'node:path';

export class Queues {
  #file;
  // By pod UID, then container name: {node, ids}.
  #pods = new Map();

  constructor(file, nodes, perNode) {
    this.#file = file;
    this.nodes = nodes;
    this.perNode = perNode;
    if (fs.existsSync(file)) {
      for (const [pod, containers] of JSON.parse(fs.readFileSync(file, 'utf8'))) {
        this.#pods.set(pod, new Map(containers));
      }
    }
  }

  get(pod, container) {
    return this.#pods.get(pod)?.get(container);
  }

  *[Symbol.iterator]() {
    for (const [pod, containers] of this.#pods) {
      for (const [container, grant] of containers) yield { pod, container, grant };
    }
  }

  // free lists the queues on a node that a container could have, its own first.
  free(node, pod, container) {
    const taken = new Set();
    for (const held of this) {
      if (held.pod !== pod || held.container !== container) held.grant.ids.forEach((id) => taken.add(id));
    }
    const own = this.get(pod, container)?.ids ?? [];
    const all = Array.from({ length: this.perNode }, (_, i) => node * this.perNode + i);
    return all.filter((id) => !taken.has(id)).sort((a, b) => own.includes(b) - own.includes(a));
  }

  set(pod, container, grant) {
    this.#commit(new Map(this.#pods).set(pod, new Map(this.#pods.get(pod)).set(container, grant)));
  }

  remove(pod) {
    const pods = new Map(this.#pods);
    if (pods.delete(pod)) this.#commit(pods);
  }

  // A change counts only once it is on disk, so a crash can't give a queue away twice.
  #commit(pods) {
    const temporary = `${this.#file}.new`;
    fs.writeFileSync(temporary, JSON.stringify([...pods].map(([pod, containers]) => [pod, [...containers]])));
    sync(temporary);
    fs.renameSync(temporary, this.#file);
    sync(path.dirname(this.#file));
    this.#pods = pods;
  }
}

function sync(file) {
  const descriptor = fs.openSync(file, 'r');
  try {
    fs.fsyncSync(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
}
