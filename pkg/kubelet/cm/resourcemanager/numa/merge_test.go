package numa

import (
	"slices"
	"testing"
)

func TestMergeCandidates(t *testing.T) {
	const all, node0, node1 Mask = 0b11, 0b01, 0b10
	either := []Hint{{node0, true}, {node1, true}, {all, false}}

	tests := map[string]struct {
		lists [][]Hint
		want  []Hint
	}{
		"no resources":                   {want: []Hint{{all, true}}},
		"no preference":                  {[][]Hint{{{0, true}}, either}, []Hint{{node0, true}, {node1, true}}},
		"only preferred ones if any are": {[][]Hint{either, {{node1, true}, {all, false}}}, []Hint{{node1, true}}},
		"different preferences":          {[][]Hint{either, {{all, true}}}, []Hint{{node0, false}, {node1, false}, {all, false}}},
		"no common node":                 {lists: [][]Hint{{{node0, true}}, {{node1, true}}}},
		"a list that was filtered away":  {lists: [][]Hint{either, nil}},
		"a long list of resources":       {slices.Repeat([][]Hint{either}, 100), []Hint{{node0, true}, {node1, true}}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			if got := MergeCandidates(test.lists, all); !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}
