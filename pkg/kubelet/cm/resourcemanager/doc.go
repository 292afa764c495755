// Package resourcemanager lets gRPC plugins decide what a container gets of a
// resource, and keeps their decisions in force.
//
// A pod's spec and the set of owned resources give its needs. A pod with a need
// that has no confirmed grant is in the queue, whatever the reason: it is new,
// the machine rebooted, a plugin lost its state, or a resize must be undone. The
// queue starts one attempt at a time for each plugin, which asks for hints,
// aligns them, allocates, and then commits or rolls back. Admission runs no
// calls itself. It lends an attempt the topology manager, and waits for it for
// a short while.
//
// The package is part of the kubelet. It is not an API for other programs.
package resourcemanager
