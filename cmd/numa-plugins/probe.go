package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"
)

// probePatience lets a pod's first probe succeed, instead of the one a period later.
const probePatience = 10 * time.Second

var probePages = map[string]string{"live": "/healthz", "ready": "/readyz"}

// probe asks a running numa-plugins until it is live or ready, or else returns why it is not. The kubelet's
// own HTTP probe would not do: on the host's network, the old pod of a rolling update would answer for the new.
func probe(ctx context.Context, kind, address string) error {
	page, known := probePages[kind]
	if !known {
		return fmt.Errorf("--probe: want live or ready, not %q", kind)
	}
	if address == "" {
		return errors.New("--probe needs the --health-address of the running plugins")
	}
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	err := getPage(ctx, address, page)
	for err != nil {
		select {
		case <-ctx.Done():
			return fmt.Errorf("not %s: %w", kind, err)
		case <-time.After(200 * time.Millisecond):
		}
		// A try that the deadline cuts short says less than the one before.
		if next := getPage(ctx, address, page); next == nil || ctx.Err() == nil {
			err = next
		}
	}
	return nil
}

func getPage(ctx context.Context, address, page string) error {
	network := "tcp"
	if filepath.IsAbs(address) {
		network = "unix"
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+page, nil)
	if err != nil {
		return err
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	why, err := io.ReadAll(io.LimitReader(reply.Body, 8<<10))
	return errors.Join(errors.New(strings.TrimSpace(string(why))), err)
}
