package testbed

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// BusyboxImage is on every node. It sleeps unless given a command, and so also
// serves as the sandbox image.
const BusyboxImage = "testbed.local/busybox:1"

func (n *Node) importBusybox(ctx context.Context, root string) error {
	var layer archive
	layer.add(tar.Header{Name: "bin/", Typeflag: tar.TypeDir}, nil)
	layer.add(tar.Header{Name: "tmp/", Typeflag: tar.TypeDir}, nil)
	commands, err := os.ReadDir(filepath.Join(root, "bin"))
	if err != nil {
		return err
	}
	for _, command := range commands {
		if !command.Type().IsRegular() {
			layer.add(tar.Header{Name: "bin/" + command.Name(), Typeflag: tar.TypeSymlink, Linkname: "busybox"}, nil)
		}
	}
	busybox, err := os.ReadFile(filepath.Join(root, "bin/busybox"))
	if err != nil {
		return err
	}
	layer.add(tar.Header{Name: "bin/busybox"}, busybox)
	return n.importArchive(ctx, BusyboxImage, &layer, map[string]any{
		"Env": []string{"PATH=/bin"},
		"Cmd": []string{"sleep", "2147483647"},
	})
}

// ImportProgram makes an image whose entrypoint is a static program from the
// node's PATH, and returns the image's name.
func (n *Node) ImportProgram(ctx context.Context, name string) (string, error) {
	program, err := os.ReadFile(filepath.Join(n.workDir, "root", agent.ProgramDir, name))
	if err != nil {
		return "", err
	}
	var layer archive
	layer.add(tar.Header{Name: name}, program)
	image := "testbed.local/" + name + ":1"
	return image, n.importArchive(ctx, image, &layer, map[string]any{"Entrypoint": []string{"/" + name}})
}

func (n *Node) importArchive(ctx context.Context, name string, layer *archive, settings map[string]any) error {
	files, err := layer.finish()
	if err != nil {
		return err
	}
	return n.ImportLayer(ctx, name, files, settings)
}

// ImportLayer makes an image of one tar file. The settings are the fields of an
// OCI image's config, such as "Cmd".
func (n *Node) ImportLayer(ctx context.Context, name string, files []byte, settings map[string]any) error {
	// This is the format of `docker save`.
	config, configErr := json.Marshal(map[string]any{
		"architecture": runtime.GOARCH,
		"os":           "linux",
		"config":       settings,
		"rootfs":       map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(files))}},
	})
	manifest, manifestErr := json.Marshal([]map[string]any{{"Config": "config.json", "RepoTags": []string{name}, "Layers": []string{"layer.tar"}}})
	var image archive
	image.add(tar.Header{Name: "layer.tar"}, files)
	image.add(tar.Header{Name: "config.json"}, config)
	image.add(tar.Header{Name: "manifest.json"}, manifest)
	data, err := image.finish()
	if err := errors.Join(err, configErr, manifestErr); err != nil {
		return err
	}
	return n.ImportImage(ctx, data)
}

// ImportImage loads an OCI or Docker archive into containerd. Nodes never pull.
func (n *Node) ImportImage(ctx context.Context, image []byte) error {
	const file = "/tmp/image.tar"
	if err := n.WriteFile(ctx, file, image); err != nil {
		return err
	}
	if _, err := n.Run(ctx, "ctr", "--namespace=k8s.io", "images", "import", "--local", file); err != nil {
		return err
	}
	if n.options.Kind != Namespaces {
		// containerd does not sync what it unpacks, and a power cut must not damage it.
		return n.agent.Sync(ctx)
	}
	return nil
}

// archive builds a tar file in memory, and keeps errors for the end.
type archive struct {
	data   bytes.Buffer
	writer *tar.Writer
	err    error
}

func (a *archive) add(header tar.Header, content []byte) {
	if a.writer == nil {
		a.writer = tar.NewWriter(&a.data)
	}
	header.Mode, header.Size = 0o755, int64(len(content))
	headerErr := a.writer.WriteHeader(&header)
	_, contentErr := a.writer.Write(content)
	a.err = errors.Join(a.err, headerErr, contentErr)
}

func (a *archive) finish() ([]byte, error) {
	err := errors.Join(a.err, a.writer.Close())
	return a.data.Bytes(), err
}
