// Package compare judges a benchmark's interleaved rounds against the noise between two runs of the same thing.
package compare

import (
	"math"
	"slices"
)

// MinRounds is the fewest that give a median a 95% confidence interval.
const MinRounds = 6

// Verdict is how a figure stands with its target.
type Verdict string

// The verdicts.
const (
	Met         Verdict = "met"
	Missed      Verdict = "MISSED"
	NotResolved Verdict = "not resolved"
)

// Quantile interpolates between the two nearest values.
func Quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below, above := sorted[int(math.Floor(position))], sorted[int(math.Ceil(position))]
	return below + (above-below)*(position-math.Floor(position))
}

// Estimate is a median with its 95% confidence interval.
type Estimate struct{ Low, Median, High float64 }

// Of assumes nothing about how the values are distributed. With fewer than MinRounds, the interval has no ends.
func Of(values []float64) Estimate {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	e := Estimate{math.Inf(-1), Quantile(values, 0.5), math.Inf(1)}
	// chance is that of exactly i values lying below the true median, and tail that of at most i.
	chance := math.Pow(0.5, float64(n))
	for i, tail := 0, chance; 2*tail <= 0.05; i++ {
		e.Low, e.High = sorted[i], sorted[n-1-i]
		chance *= float64(n-i) / float64(i+1)
		tail += chance
	}
	return e
}

// Ratio pairs the rounds, which cancels what the machine's drift does to both. It is the Hodges-Lehmann estimate,
// with the interval of the signed-rank test, which takes two thirds of the samples that Of would for the same width.
func Ratio(values, base []float64) Estimate {
	var means []float64
	for i := range values {
		for j := range values[:i+1] {
			means = append(means, math.Sqrt(values[i]/base[i]*values[j]/base[j]))
		}
	}
	slices.Sort(means)
	e, tail := Estimate{math.Inf(-1), Quantile(means, 0.5), math.Inf(1)}, 0.0
	for i, chance := range rankSumChances(len(values)) {
		if tail += chance; 2*tail > 0.05 {
			break
		}
		e.Low, e.High = means[i], means[len(means)-1-i]
	}
	return e
}

// rankSumChances returns the chance of each sum of the numbers from 1 to n, if a coin decides whether each counts.
func rankSumChances(n int) []float64 {
	chances := make([]float64, n*(n+1)/2+1)
	chances[0] = 1
	for rank := 1; rank <= n; rank++ {
		for sum := rank * (rank + 1) / 2; sum >= 0; sum-- {
			if chances[sum] /= 2; sum >= rank {
				chances[sum] += chances[sum-rank] / 2
			}
		}
	}
	return chances
}

// Noise is how far from 1 the ratio of the same thing to itself may be.
func Noise(again, base []float64) float64 {
	same := Ratio(again, base)
	return max(same.High-1, 1-same.Low)
}

// Widened returns a ratio whose interval is at least as wide as the noise, which is relative.
func (e Estimate) Widened(noise float64) Estimate {
	if math.IsInf(noise, 0) {
		return Estimate{math.Inf(-1), e.Median, math.Inf(1)}
	}
	return Estimate{min(e.Low, e.Median/(1+noise)), e.Median, max(e.High, e.Median*(1+noise))}
}

// Holds reports whether the interval includes a value.
func (e Estimate) Holds(value float64) bool { return e.Low <= value && value <= e.High }

// Against judges the whole interval by the most that a target allows.
func (e Estimate) Against(most float64) Verdict {
	switch {
	case e.High <= most:
		return Met
	case e.Low > most:
		return Missed
	}
	return NotResolved
}
