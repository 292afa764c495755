package compare

import (
	"fmt"
	"html"
	"math"
)

// Bar is one figure beside its base.
type Bar struct {
	Title        string
	Base, Figure float64
	Ratio        Estimate
}

// Chart draws, as SVG, each base at one length and each figure by its ratio, with that ratio's interval.
func Chart(baseName, figureName string, bars []Bar) []byte {
	const (
		width, margin, top, step, thickness = 720, 16, 44, 66, 16
		// unit is the length of a base. A bar is cut off at longest times that.
		unit, longest = 440, 1.4
		grey, blue    = "#a8b0b9", "#1f6feb"
	)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, top+step*len(bars))
	box := func(x, y, w, h float64, colour string) {
		svg = fmt.Appendf(svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", x, y, w, h, colour)
	}
	text := func(x, y float64, words string) {
		svg = fmt.Appendf(svg, `<text x="%.1f" y="%.1f">%s</text>`+"\n", x, y+12, html.EscapeString(words))
	}
	length := func(ratio float64) float64 { return unit * min(max(ratio, 0), longest) }

	// A page in a dark theme would show through.
	box(0, 0, width, float64(top+step*len(bars)), "white")
	box(margin, 12, thickness, thickness, grey)
	text(margin+thickness+6, 12, baseName)
	box(margin+160, 12, thickness, thickness, blue)
	text(margin+160+thickness+6, 12, figureName+", with the 95% interval. Shorter is better")
	for i, bar := range bars {
		y := float64(top + step*i)
		text(margin, y, bar.Title)
		y += thickness + 2
		box(margin, y, unit, thickness, grey)
		text(margin+unit+6, y, label(bar.Base))
		y += thickness + 2
		end := length(bar.Ratio.Median)
		box(margin, y, end, thickness, blue)
		if !math.IsInf(bar.Ratio.High, 0) {
			end = length(bar.Ratio.High)
			box(margin+length(bar.Ratio.Low), y+thickness/2-1, end-length(bar.Ratio.Low), 2, "black")
		}
		text(margin+end+6, y, label(bar.Figure))
	}
	return append(svg, "</svg>\n"...)
}

func label(figure float64) string {
	if figure < 100 {
		return fmt.Sprintf("%.1f", figure)
	}
	return fmt.Sprintf("%.0f", figure)
}
