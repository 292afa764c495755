package main

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"
)

func TestModulesAreNamedByTheirSource(t *testing.T) {
	got := build{kubernetes: "v1.37.2"}.modules(&debug.BuildInfo{
		GoVersion: "go1.26.8",
		Main:      debug.Module{Path: "k8s.io/kubernetes", Version: "(devel)"},
		Deps: []*debug.Module{
			{Path: "k8s.io/api", Version: "v0.0.0", Replace: &debug.Module{Path: "k8s.io/api", Version: "v0.37.2", Sum: "h1:x"}},
			{Path: "k8s.io/kubelet", Version: "v0.37.2", Replace: &debug.Module{Path: "./staging/src/k8s.io/kubelet", Version: "(devel)"}},
			{Path: projectModule + "/staging/resourceplugin", Version: "v0.0.0"},
		},
	})
	want := []module.Version{
		{Path: "stdlib", Version: "1.26.8"}, {Path: "k8s.io/api", Version: "v0.37.2"},
		{Path: "k8s.io/kubelet", Version: "v0.37.2"}, {Path: "k8s.io/kubernetes", Version: "v1.37.2"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLicences(t *testing.T) {
	s := sources{moduleCache: t.TempDir()}
	for _, file := range []string{
		"!good@v1.0.0/LICENSE.md", "!good@v1.0.0/NOTICE", "!good@v1.0.0/forked/COPYING",
		"!good@v1.0.0/license.go", "!good@v1.0.0/testdata/LICENSE", "bare@v1.0.0/main.go",
	} {
		path := filepath.Join(s.moduleCache, "example.com", file)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}

	_, files, err := s.licences(module.Version{Path: "example.com/Good", Version: "v1.0.0"})
	if want := []string{"LICENSE.md", "NOTICE", "forked/COPYING"}; err != nil || !slices.Equal(files, want) {
		t.Errorf("got %v and %v, want %v", files, err, want)
	}
	err = s.copyLicences(build{stage: t.TempDir()}, []module.Version{{Path: "example.com/bare", Version: "v1.0.0"}})
	if err == nil || !strings.Contains(err.Error(), "example.com/bare@v1.0.0 has no licence file") {
		t.Errorf("a module with no licence gave %v", err)
	}
}

func TestPrereleasesSortBeforeTheirRelease(t *testing.T) {
	for release, want := range map[string]string{"v1.37.2": "1.37.2", "v1.38.0-rc.0": "1.38.0~rc.0"} {
		if got := packageVersion(release); got != want {
			t.Errorf("%s is %s, want %s", release, got, want)
		}
	}
}
