package pinning

import "slices"

// Sets of NUMA nodes are short slices, as the SDK has them. Hints test hundreds of
// sets for each container, which maps would make slow.

func union(a, b []int) []int {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

func intersect(a, b []int) []int {
	return slices.DeleteFunc(slices.Clone(a), func(node int) bool { return !slices.Contains(b, node) })
}

func without(a, b []int) []int {
	return slices.DeleteFunc(slices.Clone(a), func(node int) bool { return slices.Contains(b, node) })
}

func contains(all, some []int) bool {
	return !slices.ContainsFunc(some, func(node int) bool { return !slices.Contains(all, node) })
}
