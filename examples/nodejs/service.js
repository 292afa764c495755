// The ResourcePlugin service. Each function takes a request and returns the answer, or throws a refusal.
import grpc from '@grpc/grpc-js';

export const resource = 'example.com/queue';

const counted = { is_node_resource: true, is_scalar_resource: true };

function refuse(code, details) {
  throw Object.assign(new Error(details), { code });
}

function quantity(request) {
  const count = request.resource_requests[request.resource_name] ?? 0;
  if (!Number.isInteger(count) || count < 0) refuse(grpc.status.INVALID_ARGUMENT, `${count} is not a number of queues`);
  return count;
}

// The container learns its queues from QUEUES, and takes its memory from their NUMA node.
function allocation({ node, ids }) {
  if (ids.length === 0) return { resource_allocation: {} };
  const entry = {
    ...counted,
    allocated_quantity: ids.length,
    oci_property_name: 'CpusetMems',
    allocation_result: String(node),
    envs: { QUEUES: ids.join(',') },
  };
  return { resource_allocation: { [resource]: entry } };
}

export function service(queues) {
  // A container that has queues stays on their node.
  function candidates(request) {
    const { pod_uid: pod, container_name: container } = request;
    const held = queues.get(pod, container);
    const nodes = held?.ids.length ? [held.node] : queues.nodes;
    return nodes.filter((node) => queues.free(node, pod, container).length >= quantity(request));
  }

  return {
    GetResourcePluginOptions: () => ({ with_topology_alignment: true, need_reconcile: true }),

    GetTopologyHints(request) {
      const hints = candidates(request).map((node) => ({ nodes: [node], preferred: true }));
      return { resource_hints: [{ key: resource, value: { hints } }] };
    },

    Allocate(request) {
      const { pod_uid: pod, container_name: container } = request;
      const count = quantity(request);
      const wanted = request.hint?.nodes ?? [];
      const node = candidates(request).find((node) => wanted.length === 0 || wanted.includes(node));
      if (node === undefined) refuse(grpc.status.RESOURCE_EXHAUSTED, `no suitable NUMA node has ${count} free queues`);
      const grant = { node, ids: queues.free(node, pod, container).slice(0, count) };
      queues.set(pod, container, grant);
      return { allocation_result: allocation(grant) };
    },

    RemovePod(request) {
      queues.remove(request.pod_uid);
      return {};
    },

    GetResourcesAllocation() {
      const pods = {};
      for (const { pod, container, grant } of queues) {
        pods[pod] ??= { container_resources: {} };
        pods[pod].container_resources[container] = allocation(grant);
      }
      return { pod_resources: pods };
    },

    GetTopologyAwareResources({ pod_uid: pod, container_name: container }) {
      const grant = queues.get(pod, container) ?? refuse(grpc.status.NOT_FOUND, `${container} of ${pod} has no queues`);
      const list = [{ node: grant.node, resource_value: grant.ids.length }];
      const placed = {
        ...counted,
        aggregated_quantity: grant.ids.length,
        original_aggregated_quantity: grant.ids.length,
        topology_aware_quantity_list: list,
        original_topology_aware_quantity_list: list,
      };
      return { container_topology_aware_resources: { container_name: container, allocated_resources: { [resource]: placed } } };
    },

    GetTopologyAwareAllocatableResources() {
      const list = queues.nodes.map((node) => ({ node, resource_value: queues.perNode }));
      const total = queues.nodes.length * queues.perNode;
      const allocatable = {
        ...counted,
        aggregated_allocatable_quantity: total,
        aggregated_capacity_quantity: total,
        topology_aware_allocatable_quantity_list: list,
        topology_aware_capacity_quantity_list: list,
      };
      return { allocatable_resources: { [resource]: allocatable } };
    },
  };
}
