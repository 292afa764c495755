package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// errNotInit keeps a boot from rearranging the mounts and network of a real host.
var errNotInit = errors.New("the agent only boots as the first process of a testbed")

// BootGuest is the init of a guest. It returns when the link closes.
func BootGuest() error {
	if os.Getpid() != 1 {
		return errNotInit
	}
	if err := mountAll("/", append([]mount{
		{"devtmpfs", "/dev", ""},
		{"sysfs", "/sys", ""},
	}, commonMounts...)); err != nil {
		return err
	}
	if err := errors.Join(mountCgroupV2(), holdCPUQuota(), nameNICs()); err != nil {
		return err
	}
	if err := finishBoot(); err != nil {
		return err
	}
	// Eight emulated CPUs may share two real ones, where Go's idle spinning and
	// parallel garbage collection only get in each other's way. A cpuset is no
	// cure: each switch between processes empties an emulated CPU's caches.
	runtime.GOMAXPROCS(2)
	if err := errors.Join(os.Setenv("GOMAXPROCS", "2"), os.Setenv("GOGC", "400")); err != nil {
		return err
	}
	return serveSerialPort()
}

// ServeUnderSystemd is the agent as a service of a guest that systemd has
// booted. It returns when the link closes.
func ServeUnderSystemd() error {
	// This must not rearrange the network of a real host either.
	if _, err := os.Stat("/" + RootMarker); err != nil {
		return fmt.Errorf("this is not a test node: %w", err)
	}
	if err := errors.Join(nameNICs(), setUpNetwork()); err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	return serveSerialPort()
}

func serveSerialPort() error {
	// The port appears a moment after its driver is loaded.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if ports, _ := filepath.Glob("/dev/vport*"); len(ports) > 0 {
			link, err := os.OpenFile(ports[0], os.O_RDWR, 0)
			if err != nil {
				return err
			}
			return serve(link)
		}
		if time.Now().After(deadline) {
			return errors.New("the guest has no virtio serial port")
		}
	}
}

// BootNamespaces is the init of a node in namespaces, started by Launch. It
// returns when the link, its standard input, closes.
func BootNamespaces(root string) error {
	if os.Getpid() != 1 {
		return errNotInit
	}
	hierarchies, err := cgroupHierarchies()
	if err != nil {
		return err
	}
	if err := enterRoot(root); err != nil {
		return err
	}
	if err := shieldSysctls(); err != nil {
		return err
	}
	if err := mountCgroups(hierarchies); err != nil {
		return err
	}
	if err := finishBoot(); err != nil {
		return err
	}
	link, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	return serve(link)
}

type mount struct{ kind, path, options string }

var commonMounts = []mount{
	{"proc", "/proc", ""},
	{"devpts", "/dev/pts", "newinstance,ptmxmode=0666"},
	{"tmpfs", "/dev/shm", ""},
	{"tmpfs", "/run", "mode=755"},
	{"tmpfs", "/tmp", ""},
}

func mountAll(root string, mounts []mount) error {
	for _, m := range mounts {
		path := filepath.Join(root, m.path)
		if err := os.MkdirAll(path, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, path, m.kind, 0, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.kind, m.path, err)
		}
	}
	return nil
}

// enterRoot makes root the node's whole file system, so that nothing on the
// node can reach a file of the host.
func enterRoot(root string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	if err := unix.Mount(root, root, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("bind %s: %w", root, err)
	}
	if err := mountAll(root, append([]mount{
		{"tmpfs", "/dev", "mode=755"},
		{"sysfs", "/sys", ""},
		// The host's file system may be one that can't hold overlays.
		{"tmpfs", "/var/lib/containerd", "mode=700"},
	}, commonMounts...)); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir(root), unix.PivotRoot(".", ".")); err != nil {
		return fmt.Errorf("pivot to %s: %w", root, err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/")); err != nil {
		return fmt.Errorf("detach the host's root: %w", err)
	}
	if err := unix.Mount("", "/sys", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("make /sys read-only: %w", err)
	}
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9, "kmsg": 11} {
		path := "/dev/" + name
		if err := errors.Join(unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, minor))), os.Chmod(path, 0o666)); err != nil {
			return fmt.Errorf("create %s: %w", path, err)
		}
	}
	return errors.Join(os.Symlink("pts/ptmx", "/dev/ptmx"), os.Symlink("/proc/self/fd", "/dev/fd"))
}

// shieldSysctls puts plain files over the host-wide settings that a kubelet
// rewrites at start (setupKernelTunables).
func shieldSysctls() error {
	for _, name := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops",
		"kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
	} {
		standIn := filepath.Join("/run/sysctl", name)
		if err := writeFile(standIn, []byte("0\n")); err != nil {
			return err
		}
		if err := unix.Mount(standIn, "/proc/sys/"+name, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("shield sysctl %s: %w", name, err)
		}
	}
	return nil
}

func finishBoot() error {
	os.Clearenv()
	if err := os.Setenv("PATH", strings.Join([]string{ProgramDir, "/bin"}, ":")); err != nil {
		return err
	}
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("make the mounts shared: %w", err)
	}
	if err := unix.Sethostname([]byte("testbed")); err != nil {
		return err
	}
	if err := setUpNetwork(); err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	return nil
}

// nameNICs numbers a guest's NICs by the last byte of their address, since the
// kernel numbers them in whatever order the firmware lists their bridges.
func nameNICs() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	// The first round frees the names.
	for _, prefix := range []string{"renamed", "eth"} {
		for _, link := range links {
			if address := link.Attrs().HardwareAddr; link.Attrs().EncapType == "ether" && link.Type() == "device" {
				if err := netlink.LinkSetName(link, prefix+strconv.Itoa(int(address[len(address)-1]))); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// setUpNetwork gives the kubelet the default route that it looks for. Both
// ends of the pair stay on the node, so the route leads nowhere.
func setUpNetwork() error {
	if err := netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "uplink", TxQLen: -1}, PeerName: "nowhere"}); err != nil {
		return err
	}
	addresses := map[string]string{"lo": ServiceIP + "/32", "uplink": NodeIP + "/24"}
	for i := range 2 {
		addresses["eth"+strconv.Itoa(i)] = fmt.Sprintf("10.1.%d.2/24", i)
	}
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		cidr, addressed := addresses[link.Attrs().Name]
		if !addressed && link.Type() != "veth" {
			continue
		}
		if err := netlink.LinkSetUp(link); err != nil {
			return err
		}
		if !addressed {
			continue
		}
		address, err := netlink.ParseAddr(cidr)
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(link, address); err != nil {
			return err
		}
	}
	return netlink.RouteAdd(&netlink.Route{Gw: net.IPv4(10, 0, 0, 1)})
}
