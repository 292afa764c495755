package numa

import (
	"slices"
	"testing"
)

func TestMergeCandidates(t *testing.T) {
	const all, node0, node1 Mask = 0b11, 0b01, 0b10
	either := []Hint{{Mask: node0, Preferred: true}, {Mask: node1, Preferred: true}, {Mask: all, Preferred: false}}

	tests := map[string]struct {
		lists [][]Hint
		want  []Hint
	}{
		"no resources":                   {want: []Hint{{Mask: all, Preferred: true}}},
		"no preference":                  {[][]Hint{{{Mask: 0, Preferred: true}}, either}, []Hint{{Mask: node0, Preferred: true}, {Mask: node1, Preferred: true}}},
		"only preferred ones if any are": {[][]Hint{either, {{Mask: node1, Preferred: true}, {Mask: all, Preferred: false}}}, []Hint{{Mask: node1, Preferred: true}}},
		"different preferences":          {[][]Hint{either, {{Mask: all, Preferred: true}}}, []Hint{{Mask: node0, Preferred: false}, {Mask: node1, Preferred: false}, {Mask: all, Preferred: false}}},
		"no common node":                 {lists: [][]Hint{{{Mask: node0, Preferred: true}}, {{Mask: node1, Preferred: true}}}},
		"a list that was filtered away":  {lists: [][]Hint{either, nil}},
		"a long list of resources":       {slices.Repeat([][]Hint{either}, 100), []Hint{{Mask: node0, Preferred: true}, {Mask: node1, Preferred: true}}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			if got := MergeCandidates(test.lists, all); !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}
