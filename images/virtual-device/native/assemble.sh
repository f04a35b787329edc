#!/bin/sh
# Builds the native parts and lays out /system.
set -eu
cd "$(dirname "$0")"
bin=/system/bin
lib=/opt/device/lib
mkdir -p $bin $lib /opt/device/bin

cc="gcc -O2 -s -Wall -Werror"
$cc -shared -fPIC -o $lib/libadbd_guard.so adbd_guard.c
$cc -shared -fPIC -o $lib/libkernel.so kernel.c
$cc -static -o $bin/cmd client.c
$cc -static -o $bin/run-as run_as.c

# The guard is linked in because a preload is easily lost. adbd advertises abb_exec but does not serve it,
# which breaks `adb install`: under another name of the same length, clients fall back on `cmd package`.
LC_ALL=C sed s/abb_exec/abb_none/g /usr/lib/android-sdk/platform-tools/adbd > /opt/device/bin/adbd
chmod 755 /opt/device/bin/adbd
patchelf --add-needed /opt/device/lib/libadbd_guard.so /opt/device/bin/adbd

# Only commands that Android ships.
for name in am dumpsys getprop input log logcat pm reboot setprop settings svc; do
    ln -s cmd $bin/$name
done
for name in '[' base64 basename cat chgrp chmod chown cksum clear cmp comm cp cpio cut date df dirname \
    du echo egrep env expand fallocate false fgrep file find flock fmt free fsync getconf grep groups \
    gunzip head hostname iconv id install ionice kill killall ln logname ls md5sum mkdir mkfifo mknod \
    mktemp mount mountpoint mv netstat nice nl nohup nproc od paste patch pgrep pidof pkill printenv \
    printf ps pwd readlink realpath renice rm rmdir sed seq setsid sha1sum sha224sum sha256sum sha384sum \
    sha512sum sleep sort split stat strings sync tac tail tar taskset tee test time timeout top touch \
    toybox true truncate tty ulimit uname uniq unlink uptime usleep uuidgen vmstat wc which whoami xargs \
    xxd yes zcat; do
    ln -s /usr/bin/toybox "$bin/$name"
done
# Android's toybox has these and Debian's does not.
for name in dd expr gzip tr; do
    ln -s /usr/bin/$name $bin/$name
done
ln -s /usr/bin/mksh $bin/sh
ln -s /system/bin/cmd /usr/local/bin/devicectl
