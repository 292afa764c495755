apiVersion: v2
name: kubelet-resource-plugins
description: CPU, memory, NIC, PCIe and disk resource plugins for the patched kubelet, and a topology reporter
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.35.0-0"
