#!/bin/sh
# The packages run this once they are installed or removed. It restarts nothing:
# when a node changes kubelets is the operator's decision.
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
