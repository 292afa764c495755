package endpoint

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// Kind says how a call failed.
type Kind int

const (
	// Outage means that there was no answer. The plugin may still have acted.
	Outage Kind = iota
	// Refusal means that the plugin said no.
	Refusal
	// Invalid means that the plugin's answer cannot be used.
	Invalid
)

// Error is a failed call. Its text names the plugin and is safe to show.
type Error struct {
	Kind             Kind
	Resource, Method string
	Message          string

	code codes.Code
}

func (e *Error) Error() string {
	verb := [...]string{Outage: "did not answer", Refusal: "refused", Invalid: "gave an invalid answer to"}[e.Kind]
	return fmt.Sprintf("resource plugin %q %s %s: %s", e.Resource, verb, e.Method, e.Message)
}

// KindOf classifies an error from an Endpoint.
func KindOf(err error) Kind {
	var failure *Error
	if errors.As(err, &failure) {
		return failure.Kind
	}
	return Outage
}

// IsUnimplemented reports whether the plugin does not serve the method that was called.
func IsUnimplemented(err error) bool {
	var failure *Error
	return errors.As(err, &failure) && failure.code == codes.Unimplemented
}

// failed turns a gRPC error into an Error.
func (e *Endpoint) failed(method string, err error) error {
	if err == nil {
		return nil
	}
	s := status.Convert(err)
	failure := &Error{Kind: Refusal, Resource: e.Registration.Resource, Method: method, Message: answer.Text(s.Message()), code: s.Code()}
	if validation.IsOutage(s.Code()) {
		failure.Kind = Outage
	} else if err := validation.Undecodable(s); err != nil {
		failure.Kind, failure.Message = Invalid, answer.Text(err.Error())
	}
	return failure
}

// Invalid turns a complaint about an answer into an Error.
func (e *Endpoint) Invalid(method string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Kind: Invalid, Resource: e.Registration.Resource, Method: method, Message: answer.Text(err.Error())}
}
