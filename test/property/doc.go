// Package property holds the randomised tests of code that goes into the kubelet.
// They are kept apart from it because upstream does not vendor their library.
package property
