package throttle

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
)

func TestFailuresAreSpacedOutWhateverTheReplicas(t *testing.T) {
	for _, replicas := range []int{1, 100} {
		throttle, since := New(), make([]time.Time, replicas)
		var failedAt []int
		for second := range 1300 {
			now := time.Time{}.Add(time.Duration(second) * time.Second)
			for i := range since {
				if throttle.Refuse("controller", since[i], now) == (Wait{}) {
					failedAt, since[i] = append(failedAt, second), now
				}
			}
		}
		assert.Equal(t, []int{0, 5, 15, 35, 75, 155, 315, 615, 915, 1215}, failedAt, "%d replicas", replicas)
	}
}

func TestALatePodStillWaitsUntilItsControllerIsForgotten(t *testing.T) {
	throttle, now := New(), time.Now()
	assert.Zero(t, throttle.Refuse("job", now, now))
	assert.Zero(t, throttle.Refuse("other", now, now))
	now = now.Add(time.Minute)
	assert.Equal(t, Wait{firstDelay, now.Add(firstDelay)}, throttle.Refuse("job", now, now))
	now = now.Add(forgetAfter)
	assert.Zero(t, throttle.Refuse("job", now, now))
}

func TestMemoryIsBounded(t *testing.T) {
	throttle, now := New(), time.Now()
	for i := range 3 * maxControllers {
		throttle.Refuse(types.UID(fmt.Sprint(i)), now, now)
		throttle.Refuse("busy", now, now)
	}
	assert.Equal(t, maxControllers, throttle.controllers.Len())
	assert.NotZero(t, throttle.Refuse("busy", now, now))
}
