package main

import (
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"golang.org/x/mod/module"
)

// standardLibrary is the name that vulnerability databases know it by.
const standardLibrary = "stdlib"

// program is a built file, and what the linker says is in it.
type program struct {
	name    string
	sha256  string
	modules []module.Version
}

func (b build) programs() ([]program, error) {
	entries, err := os.ReadDir(filepath.Join(b.stage, "bin"))
	if err != nil {
		return nil, err
	}
	var programs []program
	for _, entry := range entries {
		path := filepath.Join(b.stage, "bin", entry.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		info, err := buildinfo.ReadFile(path)
		if err != nil {
			return nil, err
		}
		programs = append(programs, program{entry.Name(), fmt.Sprintf("%x", sha256.Sum256(data)), b.modules(info)})
	}
	return programs, nil
}

// modules lists a program's modules but our own, each at the version that its source came from.
func (b build) modules(info *debug.BuildInfo) []module.Version {
	modules := []module.Version{{Path: standardLibrary, Version: strings.TrimPrefix(info.GoVersion, "go")}}
	for _, linked := range append(info.Deps, &info.Main) {
		switch {
		case strings.HasPrefix(linked.Path, projectModule):
		case linked.Path == "k8s.io/kubernetes":
			// The patched tree is a main module, which has no version.
			modules = append(modules, module.Version{Path: linked.Path, Version: b.kubernetes})
		case linked.Replace != nil && linked.Replace.Sum != "":
			modules = append(modules, module.Version{Path: linked.Replace.Path, Version: linked.Replace.Version})
		default:
			modules = append(modules, module.Version{Path: linked.Path, Version: linked.Version})
		}
	}
	return modules
}

// linkedModules lists every module of any program once, in order.
func linkedModules(programs []program) []module.Version {
	var modules []module.Version
	for _, p := range programs {
		modules = append(modules, p.modules...)
	}
	slices.SortFunc(modules, func(a, b module.Version) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(modules)
}
