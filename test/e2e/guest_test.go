//go:build e2e

package e2e

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"text/template"
	"time"

	"golang.org/x/crypto/ssh"

	"gleaner.dev/gleaner/test/sandbox"
)

const (
	nodeName = "vm"
	// apiServerIP is the one address outside the guest that it can reach.
	apiServerIP = "10.0.2.100"
	// With norandmaps an emulator translates each program once, rather than at every start. With highres=off
	// short sleeps end together, which saves most of the switches between processes.
	kernelArgs = "console=ttyS0 quiet net.ifnames=0 psi=1 cgroup_no_v1=all " +
		"mitigations=off norandmaps init_on_alloc=0 audit=0 apparmor=0 tsc=reliable highres=off"
)

// guest is a virtual machine that runs systemd, containerd and a kubelet.
type guest struct {
	ssh  atomic.Pointer[ssh.Client]
	dial func() (*ssh.Client, error)
	// login is a command that opens a shell in it.
	login string
}

// artifact returns the path of something that `make e2e` has built, or that a run leaves.
func artifact(elements ...string) string {
	return sandbox.Path("out", "e2e", filepath.Join(elements...))
}

// machine has one CPU. Emulated ones would spend their time waiting for each other, or race with the kernel's code patching.
// Its time can run ahead of the host's, and must not go back at a reboot, or the kubelet takes old containers for the newest.
func machine(cpu ...string) []string {
	return append(cpu, "-machine", "q35", "-smp", "1", "-m", "3072", "-rtc", "clock=vm",
		"-nodefaults", "-display", "none", "-kernel", artifact("vmlinuz"))
}

// speed is how long an emulated instruction takes by the guest's clock.
type speed string

const (
	fourNanoseconds speed = "shift=2" // at which a busy loop does not take the host too long
	oneNanosecond   speed = "shift=0" // near enough to a real CPU for a disk to be what a service waits for
)

// processor chooses KVM if it really runs the kernel: under some hypervisors /dev/kvm opens, and the guest then hangs.
func processor(t *testing.T, speed speed) []string {
	kvm := []string{"-accel", "kvm", "-cpu", "host"}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	// With no disk the kernel panics as soon as it is up, which ends QEMU.
	if exec.CommandContext(ctx, "qemu-system-x86_64", append(machine(kvm...), "-no-reboot", "-append", kernelArgs+" panic=-1")...).Run() == nil {
		return kvm
	}
	t.Log("KVM does not work here, so the CPU is emulated")
	// Time passes by instructions, so the guest sees the same CPU on any host. By the host's clock its own
	// daemons would use most of it, and leave nothing to lend. Westmere has no AVX, which is slow to emulate.
	return []string{"-accel", "tcg", "-icount", string(speed), "-cpu", "Westmere"}
}

// boot starts a guest whose kubelet joins the cluster. It ends with the cluster.
func boot(t *testing.T, cluster *sandbox.Cluster, driver string, speed speed, logs string) *guest {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	authorized := base64.StdEncoding.EncodeToString(ssh.MarshalAuthorizedKey(check(ssh.NewPublicKey(public))(t)))
	keyFile := filepath.Join(cluster.Dir, "ssh-key")
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(check(ssh.MarshalPrivateKey(private, ""))(t)), 0o600))
	address := check(sandbox.FreeAddress())(t)

	qemu := cluster.NewProcess("qemu", "qemu-system-x86_64", slices.Concat(machine(processor(t, speed)...), []string{
		"-append", kernelArgs + " root=PARTUUID=0000e2e0-01 rootwait rw systemd.set_credential_binary=ssh.authorized_keys.root:" + authorized,
		"-serial", "file:" + filepath.Join(logs, "console.log"),
		"-drive", "if=none,id=root,format=raw,snapshot=on,file=" + artifact("root.img"),
		"-device", "nvme,drive=root,serial=root",
		"-drive", "if=virtio,format=raw,cache=unsafe,file=" + payload(t, cluster, driver),
		// These two are capped, as a cloud's volumes are.
		"-drive", "if=none,id=shared,format=raw,cache=unsafe,throttling.iops-total=800,throttling.bps-total=20971520,file=" + emptyDisk(t, cluster, "shared"),
		"-device", "nvme,drive=shared,serial=shared",
		"-drive", "if=virtio,format=raw,cache=unsafe,throttling.iops-total=800,throttling.bps-total=104857600,file=" + emptyDisk(t, cluster, "other"),
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,ipv6=off,hostfwd=tcp:%s-10.0.2.15:22,guestfwd=tcp:%s:6443-cmd:socat - TCP:%s",
			address, apiServerIP, strings.TrimPrefix(cluster.Config.Host, "https://")),
		"-device", "virtio-net-pci,netdev=net,romfile=",
	})...)
	must(t, qemu.Start(t.Context()))

	hostKey, _, _, _, err := ssh.ParseAuthorizedKey(check(os.ReadFile(artifact("debian/etc/ssh/ssh_host_ed25519_key.pub")))(t))
	must(t, err)
	config := &ssh.ClientConfig{
		User:              "root",
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(check(ssh.NewSignerFromKey(private))(t))},
		HostKeyCallback:   ssh.FixedHostKey(hostKey),
		HostKeyAlgorithms: []string{hostKey.Type()},
	}
	g := &guest{login: fmt.Sprintf("ssh -i %s -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no ssh://root@%s", keyFile, address)}
	g.dial = func() (*ssh.Client, error) {
		if !qemu.Running() {
			t.Fatalf("QEMU ended: %s", qemu.LogTail())
		}
		return ssh.Dial("tcp", address, config)
	}
	g.connect(t)
	t.Cleanup(func() { g.ssh.Load().Close() })
	return g
}

func (g *guest) connect(t *testing.T) {
	eventually(t, "the guest boots", func() error {
		client, err := g.dial()
		if err == nil {
			g.ssh.Store(client)
		}
		return err
	})
}

// reboot gives no process the time to end by itself.
func (g *guest) reboot(t *testing.T) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before, old := g.sh(t, "sync; "+bootID), g.ssh.Load()
	session := check(old.NewSession())(t)
	must(t, session.Start("systemctl --force --force reboot"))
	// The connection ends once the new kernel is sent something on it.
	eventually(t, "the guest goes down", func() error {
		_, err := g.try("true")
		return expect(err != nil, "it still answers")
	})
	old.Close()
	if g.connect(t); g.sh(t, bootID) == before {
		t.Fatal("the guest did not reboot")
	}
}

func emptyDisk(t *testing.T, cluster *sandbox.Cluster, name string) string {
	disk := filepath.Join(cluster.Dir, name+".img")
	run(t, "truncate", "--size=8G", disk)
	return disk
}

// payload makes the guest's second disk, which holds what differs between runs.
func payload(t *testing.T, cluster *sandbox.Cluster, driver string) string {
	dir := t.TempDir()
	identity := check(cluster.UserConfig("system:node:"+nodeName, "system:nodes"))(t)
	identity.Host = "https://" + apiServerIP + ":6443"
	run(t, "cp", check(cluster.WriteKubeconfig(identity))(t), filepath.Join(dir, "kubeconfig"))
	run(t, "cp", check(sandbox.Build(t.Context(), "k8s.io/kubernetes/cmd/kubelet"))(t), sandbox.Path("out", "image.tar"), dir)
	for _, program := range []string{"load", "volume"} {
		run(t, "cp", check(sandbox.Build(t.Context(), "gleaner.dev/gleaner/test/e2e/"+program))(t), dir)
	}
	for _, name := range []string{"kubelet.yaml", "containerd.toml", "runsc.toml"} {
		var content strings.Builder
		must(t, template.Must(template.ParseFiles(filepath.Join("guest", name))).Execute(&content, driver))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content.String()), 0o644))
	}
	disk := filepath.Join(cluster.Dir, "payload.img")
	run(t, "mke2fs", "-q", "-t", "ext4", "-d", dir, disk, "1G")
	return disk
}

// try runs a shell script in the guest, and returns what it printed.
func (g *guest) try(script string) (string, error) {
	session, err := g.ssh.Load().NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	output, err := session.CombinedOutput("set -e; " + script)
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", script, err, output)
	}
	return strings.TrimSpace(string(output)), nil
}

func (g *guest) sh(t *testing.T, script string) string {
	t.Helper()
	return check(g.try(script))(t)
}

// forward returns a loopback address whose connections go, inside the guest, to wherever target says at the time.
func (g *guest) forward(t *testing.T, target func() string) string {
	listener := check(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go g.relay(caller, target())
		}
	}()
	return listener.Addr().String()
}

func (g *guest) relay(caller net.Conn, target string) {
	defer caller.Close()
	backend, err := g.ssh.Load().Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(backend, caller)
		backend.Close()
	}()
	_, _ = io.Copy(caller, backend)
}
