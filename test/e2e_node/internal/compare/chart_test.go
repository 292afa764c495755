package compare

import (
	"encoding/xml"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAChartDrawsEachFigureByItsRatio(t *testing.T) {
	var svg struct {
		Boxes []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(Chart("old", "new", []Bar{
		{Title: "<a> & b", Base: 200, Figure: 50, Ratio: Estimate{0.2, 0.25, 0.3}},
		{Title: "too few samples", Base: 1, Figure: 1, Ratio: Estimate{math.Inf(-1), 1, math.Inf(1)}},
	}), &svg))
	assert.Equal(t, []string{"<a> & b", "200", "50.0", "too few samples", "1.0", "1.0"}, svg.Texts[2:])

	// The background and the legend come first.
	var shares []float64
	for _, box := range svg.Boxes[3:] {
		shares = append(shares, box.Width/svg.Boxes[3].Width)
	}
	assert.InDeltaSlice(t, []float64{1, 0.25, 0.1, 1, 1}, shares, 0.001)
}
