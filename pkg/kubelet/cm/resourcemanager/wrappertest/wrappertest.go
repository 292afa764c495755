// Package wrappertest keeps a method that upstream adds to an interface from
// bypassing, in silence, a wrapper that embeds that interface.
package wrappertest

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// Methods names, between spaces, an interface's methods on every supported release.
type Methods struct {
	// Overridden are the wrapper's own.
	Overridden string
	// PassedThrough are known to need nothing from it.
	PassedThrough string
}

// Reporter is the part of testing.T that Check uses.
type Reporter interface {
	Errorf(format string, args ...any)
}

// Check fails for each method of Interface that is not listed, or that is listed as Wrapper's own and is not.
func Check[Interface, Wrapper any](t Reporter, known Methods) {
	wrapped, wrapper := reflect.TypeFor[Interface](), reflect.TypeFor[Wrapper]()
	for i := range wrapped.NumMethod() {
		switch name := wrapped.Method(i).Name; {
		case slices.Contains(strings.Fields(known.Overridden), name):
			if !declares(wrapper, name) {
				t.Errorf("%v does not override %s", wrapper, name)
			}
		case !slices.Contains(strings.Fields(known.PassedThrough), name):
			t.Errorf("%v has the new method %s: decide whether %v must override it, and list it", wrapped, name, wrapper)
		}
	}
}

// declares tells a type's own method from a promoted one, which has no source file.
func declares(wrapper reflect.Type, name string) bool {
	method, found := wrapper.MethodByName(name)
	if !found {
		return false
	}
	file, _ := runtime.FuncForPC(method.Func.Pointer()).FileLine(method.Func.Pointer())
	return strings.HasSuffix(file, ".go")
}
