package main

import (
	"strings"
	"testing"
)

func TestBadFlagsAreNamed(t *testing.T) {
	t.Setenv("NODE_NAME", "")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for args, want := range map[string]string{
		"":                                    "set --node-name",
		"--node-name=a,b":                     `--node-name "a,b"`,
		"--node-name=a extra":                 `"extra"`,
		"--node-name=a --publish=Pod":         `unknown kind "Pod": use NodeResourceTopology or CustomNodeResource`,
		"--node-name=a --publish=":            "--publish: name at least one",
		"--node-name=a --poll-period=0":       "--poll-period",
		"--node-name=a --restart-grace=-1s":   "--restart-grace",
		"--node-name=a --kubeconfig=/no/file": "--kubeconfig: stat /no/file",
		"--node-name=a":                       "not running in a pod",
	} {
		if err := run(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", args, err, want)
		}
	}
}

func TestAKindIsPublishedOnce(t *testing.T) {
	s, err := parseFlags([]string{"--node-name=a", "--publish=customnoderesource,CustomNodeResource"})
	if err != nil || len(s.Kinds) != 1 {
		t.Errorf("got %d kinds and %v", len(s.Kinds), err)
	}
}
