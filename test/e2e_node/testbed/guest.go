package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
)

// guest runs a node in QEMU.
type guest struct {
	kernel, initramfs, disk string
	spares                  *spareDisks
	shape
}

// shape is a guest's hardware, beyond its two sockets with two threads to a core.
type shape struct {
	cpus, numaNodes, memoryGiB int
	// firstProcess takes the agent's place as PID 1, if it is set.
	firstProcess string
}

func shapeOf(options Options) shape {
	switch {
	case options.Kind == Systemd:
		// With 8 CPUs, a mask fits one byte and its byte order cannot be wrong.
		return shape{cpus: 16, numaNodes: 2, memoryGiB: 6, firstProcess: "/usr/lib/systemd/systemd"}
	case options.SubNUMA:
		return shape{cpus: 8, numaNodes: 4, memoryGiB: 4}
	}
	return shape{cpus: 8, numaNodes: 2, memoryGiB: 4}
}

func newGuest(ctx context.Context, root, output string, shape shape) (machine, error) {
	g := guest{
		kernel:    filepath.Join(output, "testbed/guest/vmlinuz"),
		initramfs: filepath.Join(output, "testbed/guest/initramfs"),
		disk:      filepath.Join(filepath.Dir(root), "disk"),
		spares:    &spareDisks{SpareDiskA, SpareDiskB},
		shape:     shape,
	}
	if _, err := os.Stat(g.initramfs); err != nil {
		return nil, fmt.Errorf("%w: run `make testbed`", err)
	}
	// Debian leaves /usr/sbin off an ordinary user's PATH.
	mke2fs, err := exec.LookPath("mke2fs")
	if err != nil {
		mke2fs = "/usr/sbin/mke2fs"
	}
	// The file is sparse and new, so its tables and journal need no zeroing.
	if out, err := exec.CommandContext(ctx, mke2fs, "-q", "-t", "ext4", "-E", "lazy_itable_init,lazy_journal_init,root_owner=0:0",
		"-d", root, g.disk, "6G").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("make the guest's disk: %w: %s", err, out)
	}
	return g, nil
}

func (g guest) boot(link *os.File, logDir string) (*hostProcess, error) {
	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		// Nothing is plugged in later, so the ports need neither ACPI tables nor, below, a driver.
		"-machine", "q35,sata=off,smbus=off", "-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off",
		"-smp", fmt.Sprintf("%d,sockets=2,cores=%d,threads=2", g.cpus, g.cpus/4), "-m", fmt.Sprintf("%dG", g.memoryGiB),
		"-kernel", g.kernel, "-initrd", g.initramfs,
		// Without tsc=reliable, every reading of the clock is an emulated device access.
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check tsc=reliable nowatchdog init_on_alloc=0 cryptomgr.notests pcie_ports=compat first_process=" + g.firstProcess,
		// "unsafe" only ignores flushes to the host's disk. Killing QEMU loses
		// what is in the guest's page cache, as a power cut does.
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file=" + filepath.Base(g.disk),
		"-device", "virtio-blk-pci,drive=disk,bus=pcie.0,num-queues=1,serial=" + RootDisk,
		"-chardev", "socket,id=link,fd=3",
		"-device", "virtio-serial-pci,bus=pcie.0,max_ports=2", "-device", "virtserialport,chardev=link",
	}
	args = append(args, g.spares.args()...)
	if hasHardwareKVM() {
		args = append(args, "-accel", "kvm", "-cpu", "host,topoext=on")
	} else {
		// An old Intel CPU: QEMU emulates wide vector instructions slowly, and
		// describes hyperthreads only for this vendor.
		args = append(args, "-accel", "tcg,thread=multi", "-cpu", "Nehalem")
	}
	cpus := g.cpus / g.numaNodes
	for node := range g.numaNodes {
		args = append(args,
			"-object", fmt.Sprintf("memory-backend-ram,id=ram%d,size=%dG", node, g.memoryGiB/g.numaNodes),
			"-numa", fmt.Sprintf("node,nodeid=%d,memdev=ram%[1]d,cpus=%d-%d", node, cpus*node, cpus*(node+1)-1))
	}
	for socket := range 2 {
		args = append(args, newPCIeTree(socket, socket*g.numaNodes/2).args...)
	}
	cmd := exec.Command("qemu-system-x86_64", args...)
	cmd.Dir = filepath.Dir(g.disk)
	cmd.ExtraFiles = []*os.File{link}
	return startOnHost(cmd, filepath.Join(logDir, "console.log"), syscall.SIGKILL)
}

// hasHardwareKVM asks the CPU too: PVM offers /dev/kvm without its help, and
// boots only kernels that were built for it.
func hasHardwareKVM() bool {
	kvm, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return false
	}
	_ = kvm.Close()
	cpuInfo, err := os.ReadFile("/proc/cpuinfo")
	return err == nil && regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpuInfo)
}

func (g guest) halt(running *hostProcess, disconnect func()) error {
	slices.Reverse(g.spares[:])
	running.kill()
	disconnect()
	return nil
}
