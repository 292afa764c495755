package wrappertest

import (
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
)

type complaints []string

func (c *complaints) Errorf(format string, args ...any) {
	*c = append(*c, fmt.Sprintf(format, args...))
}

type wrapper struct{ io.ReadWriteCloser }

func (wrapper) Close() error { return nil }

func TestCheck(t *testing.T) {
	Check[io.ReadWriteCloser, wrapper](t, Methods{Overridden: "Close", PassedThrough: "Read Write Seek"})

	var got complaints
	Check[io.ReadWriteCloser, wrapper](&got, Methods{Overridden: "Close Read"})
	assert.Equal(t, complaints{
		"wrappertest.wrapper does not override Read",
		"io.ReadWriteCloser has the new method Write: decide whether wrappertest.wrapper must override it, and list it",
	}, got)
}
