package nic

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// WatchLinks calls changed once it is listening, and then whenever a network link
// comes, goes or changes state, until ctx ends.
func WatchLinks(ctx context.Context, changed func()) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open a netlink socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	defer func() { _ = socket.Close() }()
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return fmt.Errorf("subscribe to link changes: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	// Sysfs has the facts, so neither a message's content nor a lost one matters.
	discard := make([]byte, 1)
	for {
		changed()
		_, err := socket.Read(discard)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("read link changes: %w", err)
		}
	}
}
