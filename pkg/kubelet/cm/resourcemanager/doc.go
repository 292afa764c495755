// Package resourcemanager lets gRPC plugins decide what a container gets of a
// resource, and keeps their decisions in force.
//
// This package holds the kubelet's entry points, and wires the parts together.
// These are the main ones, of which none imports one listed before it:
//
//	sweep         finds pods that came or left unannounced
//	queue         orders the pods that lack a grant, and fails or retries them
//	attempt       makes one try: hints, alignment, Allocate, and commit or roll back
//	session       follows one plugin's reports, and has it release pods
//	view          answers reads
//	store         holds the records of pods and plugins
//	checkpointer  writes them to disk
//	notify        records events, and logs decisions
//	policy        decides who waits, who fails, and who starts without a grant
//	offer         works out which devices a plugin may choose from
//	record        names the phases of a pod, a grant and a hold
//	monitor       holds the one lock
//
// docs/architecture.md follows a pod through them. The package is part of the
// kubelet. It is not an API for other programs.
package resourcemanager
