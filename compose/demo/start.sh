# start.sh ADDRESS...: connects the demo's devices to the coordinator's adb server, and runs the demo suite.
set -eu
for address; do
    adb connect "$address"
    timeout 120 adb -s "$address" wait-for-device
done
nxlab devices
nxlab suite add "$(dirname "$0")/suite.toml"
nxlab suite run demo || [ $? = 4 ]  # emulation times are noisy enough to leave a change undecided
