package compare

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func upTo(n int) (values []float64) {
	for i := n; i > 0; i-- {
		values = append(values, float64(i))
	}
	return values
}

func TestIntervalsAreThoseOfTheSignTest(t *testing.T) {
	assert.Equal(t, Estimate{math.Inf(-1), 3, math.Inf(1)}, Of(upTo(MinRounds-1)))
	assert.Equal(t, Estimate{1, 3.5, 6}, Of(upTo(MinRounds)))
	assert.Equal(t, Estimate{2, 5.5, 9}, Of(upTo(10)))
	assert.Equal(t, Estimate{6, 10.5, 15}, Of(upTo(20)))
}

func TestARatiosIntervalIsThatOfTheSignedRankTest(t *testing.T) {
	// The logarithms of the ratios are powers of two, so that all of their pairs have different means.
	ofPowers := func(n int) Estimate {
		var values []float64
		for i := range n {
			values = append(values, 3*math.Exp(float64(int(1)<<i)/1000))
		}
		return Ratio(values, slices.Repeat([]float64{3}, n))
	}
	logs := func(e Estimate) []float64 {
		return []float64{1000 * math.Log(e.Low), 1000 * math.Log(e.Median), 1000 * math.Log(e.High)}
	}
	assert.True(t, math.IsInf(ofPowers(MinRounds-1).High, 1))
	// The test's critical value is 0 for 6 pairs, and 8 for 10: that many means are cut from each end.
	assert.InDeltaSlice(t, []float64{1, 8.5, 32}, logs(ofPowers(MinRounds)), 1e-6)
	assert.InDeltaSlice(t, []float64{6, 64, 257}, logs(ofPowers(10)), 1e-6)
}

func TestADifferenceBelowTheNoiseIsNotResolved(t *testing.T) {
	// The machine drifts by far more than what is measured.
	base := []float64{100, 200, 300, 400, 500, 600}
	more := Ratio([]float64{103, 206, 309, 412, 515, 618}, base)
	quiet, loud := Noise([]float64{101, 199, 300, 402, 498, 600}, base), Noise([]float64{110, 190, 300, 402, 498, 600}, base)

	assert.Equal(t, Missed, more.Widened(quiet).Against(1))
	assert.Equal(t, Met, more.Widened(quiet).Against(1.05))
	assert.False(t, more.Widened(quiet).Holds(1))
	assert.Equal(t, NotResolved, more.Widened(loud).Against(1.05))
	assert.True(t, more.Widened(loud).Holds(1))
	assert.Equal(t, NotResolved, more.Widened(Noise(base[:2], base[:2])).Against(2), "two rounds show no noise")
}
