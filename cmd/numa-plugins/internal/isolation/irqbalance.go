package isolation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

const (
	irqbalanceTimeout = 5 * time.Second
	// maxCommand is the size of irqbalance's buffer. It cuts a longer command short.
	maxCommand = 500
	// unknownBan stands for a ban that may or may not have been heard.
	unknownBan = "unknown"
)

// irqbalance is the folder in which that daemon listens. A ban that it is sent there
// replaces the one that it was configured with, and lasts until it restarts.
type irqbalance struct{ dir string }

// ban holds lists of CPUs. The daemon reports a new ban only after its next scan, so
// it is asked once, before the first, and the record has to do from then on.
type ban struct {
	Original string `json:"original"`
	Sent     string `json:"sent"`
}

func (b ban) lifted() bool { return b.Sent == b.Original }

// ban has each running daemon avoid the exclusive CPUs, and reports whether that was news to any.
func (b irqbalance) ban(ctx context.Context, exclusive cpuset.CPUSet, r *record) (told bool, failed failures) {
	entries, err := os.ReadDir(b.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, failures{"irqbalance": err}
	}
	failed = failures{}
	sockets, bans := map[string]string{}, map[string]ban{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Type() == fs.ModeSocket {
			// The name has only a process ID, which a later daemon can have too.
			id := fmt.Sprintf("%s@%d", entry.Name(), info.ModTime().UnixNano())
			sockets[id] = filepath.Join(b.dir, entry.Name())
			if known, found := r.Bans[id]; found {
				bans[id] = known
			}
		}
	}
	r.Bans = bans
	for id, socket := range sockets {
		before := bans[id]
		switch err := banAt(ctx, socket, id, exclusive, r); {
		case errors.Is(err, unix.ECONNREFUSED):
			// A daemon that was killed has left it.
			delete(bans, id)
		case err != nil:
			failed["irqbalance"] = err
		default:
			told = told || bans[id] != before
		}
	}
	return told, failed
}

func banAt(ctx context.Context, socket, id string, exclusive cpuset.CPUSet, r *record) error {
	known, found := r.Bans[id]
	if !found {
		reply, err := callIrqbalance(ctx, socket, "setup")
		if err != nil {
			return err
		}
		_, mask, _ := strings.Cut(reply, "BANNED ")
		banned, err := parseMask(mask)
		if err != nil {
			return fmt.Errorf("unexpected answer %.100q", reply)
		}
		known = ban{Original: banned.String(), Sent: banned.String()}
		r.Bans[id] = known
	}
	original, err := machine.ParseList(known.Original)
	if err != nil {
		return err
	}
	list := original.Union(exclusive).String()
	if list == known.Sent {
		return nil
	}
	r.Bans[id] = ban{Original: known.Original, Sent: unknownBan}
	if err := r.save(); err != nil && list != known.Original {
		return err
	}
	command := "settings cpus " + list
	if list == "" {
		command += "NULL"
	}
	if _, err := callIrqbalance(ctx, socket, command); err != nil {
		return err
	}
	r.Bans[id] = ban{Original: known.Original, Sent: list}
	return nil
}

// callIrqbalance returns once the daemon has dealt with the command, which it shows by hanging up.
func callIrqbalance(ctx context.Context, socket, command string) (string, error) {
	if len(command) > maxCommand {
		return "", fmt.Errorf("the list of CPUs does not fit the %d bytes that it reads", maxCommand)
	}
	ctx, cancel := context.WithTimeout(ctx, irqbalanceTimeout)
	defer cancel()
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	// It obeys only a message that carries root's credentials.
	credentials := unix.UnixCredentials(&unix.Ucred{Pid: int32(os.Getpid()), Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())})
	if _, _, err := conn.(*net.UnixConn).WriteMsgUnix([]byte(command), credentials, nil); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	return string(reply), err
}
