package budget

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const ms = time.Millisecond

func use(b *Budget, d time.Duration) time.Duration {
	left, done := b.Use()
	defer done()
	time.Sleep(d)
	return left
}

func TestUsesAddUpUntilAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(2 * time.Second)
		assert.Equal(t, 2000*ms, use(b, 1500*ms))
		assert.False(t, b.Spent())
		assert.Equal(t, 500*ms, use(b, time.Minute))
		assert.True(t, b.Spent())

		time.Sleep(800 * ms)
		assert.Equal(t, 200*ms, use(b, 0))
		assert.True(t, b.Spent())
		time.Sleep(800 * ms)
		assert.Equal(t, 400*ms, use(b, 0), "a use that takes no time keeps the run going")
		assert.False(t, b.Spent())

		time.Sleep(pause)
		assert.Equal(t, 2000*ms, use(b, 0))
	})
}

func TestOverlappingUsesCountOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(2 * time.Second)
		_, done := b.Use()
		defer done()
		use(b, time.Second)
		assert.Equal(t, time.Second, use(b, time.Second))
		assert.True(t, b.Spent(), "it runs out during a use")
	})
}
