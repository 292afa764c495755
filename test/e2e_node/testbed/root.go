package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// stageRoot builds a node's file system in the folder root, from the base
// system that the setup script made and the programs.
func stageRoot(root, output string, extra map[string]string) error {
	base := filepath.Join(output, "testbed/rootfs")
	err := filepath.WalkDir(base, func(from string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		to := filepath.Join(root, from[len(base):])
		switch entry.Type() {
		case fs.ModeDir:
			return os.Mkdir(to, 0o755)
		case fs.ModeSymlink:
			target, err := os.Readlink(from)
			return errors.Join(err, os.Symlink(target, to))
		default:
			return copyFile(from, to)
		}
	})
	if err != nil {
		return err
	}

	programs := map[string]string{}
	for _, dir := range []string{"bin", "testbed/programs"} {
		entries, err := os.ReadDir(filepath.Join(output, dir))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if !entry.IsDir() {
				programs[entry.Name()] = filepath.Join(output, dir, entry.Name())
			}
		}
	}
	maps.Copy(programs, extra)
	return installPrograms(root, programs)
}

// installPrograms completes a root with programs, by name, from paths on the host.
func installPrograms(root string, programs map[string]string) error {
	for name, from := range programs {
		if err := installProgram(from, filepath.Join(root, agent.ProgramDir, name)); err != nil {
			return fmt.Errorf("install %s on the node: %w", name, err)
		}
	}
	return os.WriteFile(filepath.Join(root, agent.RootMarker), nil, 0o644)
}

// installProgram links where it can, since the programs add up to hundreds of megabytes.
func installProgram(from, to string) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	if os.Link(from, to) == nil {
		return nil
	}
	return copyFile(from, to)
}

func copyFile(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, info.Mode().Perm())
}
