package endpoint

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
)

type namedState string

func (s namedState) String() string { return string(s) }

func TestAConnectionIsNotLostBeforeItIsSaidToBeReady(t *testing.T) {
	for _, states := range [][]namedState{
		{stateConnecting, stateReady, "IDLE"},
		{stateConnecting, stateShutdown},
		{stateReady, "IDLE"},
		{"IDLE"},
	} {
		left := states
		awaitLoss(t.Context(), func() namedState { return left[0] }, func(context.Context, namedState) bool {
			left = left[1:]
			return true
		})
		assert.Equal(t, states[len(states)-1:], left, states)
	}
}
