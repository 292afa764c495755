package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The OCI runtimes of a Systemd node, as containerd's handlers.
const (
	// DebianRunc is the default. It is 1.1.5, which gives systemd CPU masks in the wrong byte order.
	DebianRunc  = "runc"
	CurrentRunc = "current-runc"
	// Crun is 1.21, which gives systemd a tiny CPU quota for a quota of -1.
	Crun = "crun"
)

var runtimePrograms = map[string]string{DebianRunc: "/usr/sbin/runc", CurrentRunc: "/opt/runc/bin/runc", Crun: "/usr/bin/crun"}

// HomeDir is where a Systemd node's shell commands run. It has the chart's images
// in _output/images, and two builds of our package in packages/1 and packages/2.
const HomeDir = "/root"

func stageSystemdRoot(ctx context.Context, root, output string) error {
	testbed := filepath.Join(output, "testbed")
	if err := os.Mkdir(root, 0o755); err != nil {
		return err
	}
	for _, command := range [][]string{
		{"tar", "-C", root, "-xf", filepath.Join(testbed, "systemd-root.tar")},
		{"cp", "-r", filepath.Join(testbed, "guest/boot"), root},
		{"cp", "-r", filepath.Join(testbed, "rootfs/opt/cni"), filepath.Join(root, "opt")},
		append([]string{"install", "-D", "-t", filepath.Join(root, HomeDir, "_output/images")}, imageArchives(output)...),
		{"cp", "-r", filepath.Join(testbed, "packages"), filepath.Join(root, HomeDir)},
	} {
		if out, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s: run `make cluster-parts`", strings.Join(command, " "), err, out)
		}
	}
	config := containerdConfig
	for handler, program := range runtimePrograms {
		config += fmt.Sprintf(`
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.%s]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true, BinaryName = %q}
`, handler, program)
	}
	for path, text := range map[string]string{containerdConfigPath: config, networkConfigPath: networkConfig} {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			return err
		}
	}
	programs := map[string]string{
		"kubeadm": filepath.Join(testbed, "bin/kubeadm"),
		"kubelet": filepath.Join(testbed, "programs", UnpatchedKubelet),
	}
	for _, name := range []string{"node-agent", "scripted-plugin", "containerd", "containerd-shim-runc-v2", "ctr"} {
		programs[name] = filepath.Join(testbed, "programs", name)
	}
	programs["device-drivers"] = filepath.Join(filepath.Dir(testbed), "bin/device-drivers")
	return installPrograms(root, programs)
}

// awaitServices waits for what systemd starts.
func (n *Node) awaitServices(ctx context.Context) error {
	// kubeadm tells every node the address that it knows the API server by.
	if err := n.agent.OfferAPIServer(ctx, n.address); err != nil {
		return err
	}
	return n.awaitRuntime(ctx, n.running.exited, n.running.log)
}

// AwaitReboot boots a Systemd node again once it has shut itself down.
func (n *Node) AwaitReboot(ctx context.Context) error {
	select {
	case <-n.running.exited:
	case <-ctx.Done():
		return fmt.Errorf("the node did not shut down: %w", context.Cause(ctx))
	}
	if err := n.halt(); err != nil {
		return err
	}
	return n.boot(ctx)
}
