package main

import (
	"errors"
	"io/fs"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

// advised is an error that comes with the next step to take.
type advised struct {
	error
	advice string
}

func (a advised) Unwrap() error { return a.error }

// adviceFor says what to do about an error, if there is anything to say.
func adviceFor(err error) string {
	var withAdvice advised
	switch {
	case errors.As(err, &withAdvice):
		return withAdvice.advice
	case errors.Is(err, fs.ErrPermission):
		return "The kubelet's sockets and files are for root only: run this with sudo."
	case errors.Is(err, client.ErrUnreachable) && errors.Is(err, fs.ErrNotExist):
		return "Run this on the node. If its kubelet has a --root-dir, give the same one as --kubelet-root-dir."
	case errors.Is(err, client.ErrUnreachable):
		return "Check that it is running (systemctl status kubelet). 'resourcectl checkpoint' works without it."
	case errors.Is(err, client.ErrUnpatched):
		return "Install the patched kubelet on this node ('make kubelet' builds it), and restart it."
	case errors.Is(err, client.ErrGateOff):
		return "Set 'featureGates: {QoSResourceManager: true}' in the kubelet's configuration, and restart it."
	case status.Code(err) == codes.DeadlineExceeded:
		return "The kubelet did not answer in time: see its log (journalctl -u kubelet), or raise --timeout."
	default:
		return ""
	}
}
