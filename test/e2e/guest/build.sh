#!/bin/bash
# build.sh DIR writes the guest's kernel and root disk to DIR/vmlinuz and DIR/root.img. It needs root, on Debian.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"

missing=()
for need in qemu-system-x86_64:qemu-system-x86 debootstrap:debootstrap mke2fs:e2fsprogs sfdisk:fdisk socat:socat; do
	command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
done
if [ ${#missing[@]} -gt 0 ]; then
	apt-get update
	apt-get install -y --no-install-recommends "${missing[@]}"
fi

# download SUITE PACKAGE DIR unpacks a package, or the one that a metapackage stands for, without installing it.
download() {
	rm -rf apt && mkdir -p apt/{lists/partial,empty}
	echo "deb [arch=amd64 signed-by=$PWD/debian/usr/share/keyrings/debian-archive-keyring.gpg] $(cut -d' ' -f2 debian/etc/apt/sources.list) $1 main" >apt/sources.list
	local package=$2 apt=(-o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/empty"
		-o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o APT::Sandbox::User=root)
	apt-get "${apt[@]}" update
	if [[ $package == linux-image-* ]]; then
		package=$(apt-cache "${apt[@]}" depends "$package" | awk '$1 == "Depends:" { print $2; exit }')
	fi
	(cd apt && apt-get "${apt[@]}" download "$package" && dpkg-deb -x ./*.deb unpacked)
	mv apt/unpacked "$3" && rm -rf apt
}

# The slow part, kept between runs. vmlinuz is written last, and marks it complete.
if [ ! -e vmlinuz ] || [ ! -e debian/usr/sbin/dmsetup ]; then
	rm -rf debian kernel vmlinuz
	unshare --mount debootstrap --variant=minbase \
		--include=systemd,systemd-sysv,dbus,udev,kmod,iproute2,procps,openssh-server,containerd,runc,containernetworking-plugins,busybox-static,dmsetup,fdisk,e2fsprogs \
		trixie debian ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}

	# Unpacked rather than installed: NVMe and ext4 are built in, so no initrd is needed.
	download trixie linux-image-cloud-amd64 kernel
	cp -a kernel/usr/lib/modules debian/usr/lib/
	chroot debian depmod "$(ls kernel/usr/lib/modules)"
	rm -f debian/var/cache/apt/archives/*.deb
	mv kernel/boot/vmlinuz-* vmlinuz
	rm -rf kernel
fi

# Debian 13 has containerd 1.7. The next release's build of version 2 runs on it too.
if [ ! -d containerd2 ]; then
	download forky containerd containerd2
fi

# Debian's gVisor has no shim for containerd.
if [ ! -e gvisor/shim ]; then
	CGO_ENABLED=0 GOBIN=$PWD/gvisor go install -ldflags '-s -w' gvisor.dev/gvisor/{runsc,shim}@v0.0.0-20260224225140-573d5e7127a8
fi

rm -rf root busybox
cp -al debian root
mkdir -p root/opt/containerd/{1,2}
mv root/usr/bin/{containerd*,ctr} root/opt/containerd/1/
cp containerd2/usr/bin/* root/opt/containerd/2/
cp gvisor/runsc root/usr/bin/
cp gvisor/shim root/usr/bin/containerd-shim-runsc-v1
ln -s 2 root/opt/containerd/current
for program in containerd containerd-shim-runc-v2 ctr; do
	ln -s "/opt/containerd/current/$program" root/usr/bin/
done
cp -R --remove-destination "$here/files/." root/
chroot root systemctl --quiet enable systemd-networkd kubelet kubernetes-service.socket
chroot root systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer systemd-networkd-wait-online.service

# One image for the sandboxes and for every test workload.
mkdir -p busybox/layer/bin
cp debian/usr/bin/busybox busybox/layer/bin/
for applet in $(chroot debian busybox --list | grep -vx busybox); do
	ln -s busybox "busybox/layer/bin/$applet"
done
tar -C busybox/layer -cf busybox/layer.tar bin
cat >busybox/config.json <<JSON
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <busybox/layer.tar | cut -d' ' -f1)"]}}
JSON
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:1"], "Layers": ["layer.tar"]}]' >busybox/manifest.json
tar -C busybox -cf root/busybox.tar manifest.json config.json layer.tar

# The kernel numbers NVMe disks in no fixed order, and without an initrd can look for a root only by its partition's ID.
rm -f root.img root.img.tmp
truncate --size=6145M root.img.tmp
printf 'label: dos\nlabel-id: 0x0000e2e0\n2048,\n' | sfdisk --quiet root.img.tmp
mke2fs -q -F -t ext4 -E offset=1048576 -d root root.img.tmp 6G
mv root.img.tmp root.img
rm -rf root busybox
